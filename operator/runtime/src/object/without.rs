//! Reads an object but for one field, which is skipped and never built.

use std::fmt;

use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

/// The path to the field. Everything on the way to it must be an object.
pub(super) struct Without(pub(super) &'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, object: D) -> Result<Value, D::Error> {
        object.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Without {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            let value = match self.0 {
                [skipped] if name == *skipped => fields.next_value().map(|IgnoredAny| None)?,
                [next, rest @ ..] if name == *next => Some(fields.next_value_seed(Self(rest))?),
                _ => Some(fields.next_value()?),
            };
            kept.extend(value.map(|value| (name, value)));
        }
        Ok(kept.into())
    }
}

#[test]
fn only_the_field_at_the_path_is_left_out() {
    use serde_json::json;

    let whole = json!({"a": {"b": [1], "c": {"b": 2}}, "b": 3, "d": {"a": {"b": 4}}});
    let rest = json!({"a": {"c": {"b": 2}}, "b": 3, "d": {"a": {"b": 4}}});
    assert_eq!(Without(&["a", "b"]).deserialize(whole).unwrap(), rest);
    assert!(Without(&["a", "b"]).deserialize(json!({"a": 1})).is_err());
}
