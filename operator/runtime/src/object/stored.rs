use std::{
    fmt,
    ops::Deref,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, DeserializeSeed as _, Error as _},
};
use serde_json::Value;
use wakeful_watch::{Key, Kind, MirrorBuilder, Query};

use super::without::Without;
use crate::keyed::{Recipe, Watch, key_of};

/// Files each object under the UID of its controller.
pub(super) const BY_OWNER: &str = "owner-uid";

pub(super) type Index<T> = (&'static str, Arc<dyn Fn(&Object<T>) -> Vec<String> + Send + Sync>);

/// An object with its metadata. It dereferences to `T`, which needs only the fields that you read.
///
/// ```
/// use wakeful_runtime::Object;
///
/// #[derive(serde::Deserialize)]
/// struct Site { spec: Spec }
/// #[derive(serde::Deserialize)]
/// struct Spec { image: String }
///
/// fn describe(site: &Object<Site>) -> String {
///     format!("{} runs {}", site.name(), site.spec.image)
/// }
/// ```
pub struct Object<T> {
    key: Key,
    uid: Box<str>,
    controller: Option<Box<OwnerReference>>,
    /// All that is stored, to tell whether a write would change it. Text is smaller than a tree.
    json: Box<str>,
    /// Several times the size of the text, so a child is without it until a pass reads it.
    fields: OnceLock<Box<Fields<T>>>,
    decode_fields: fn(&Value) -> serde_json::Result<Box<Fields<T>>>,
}

struct Fields<T> {
    metadata: ObjectMeta,
    value: T,
}

impl<T: DeserializeOwned> Fields<T> {
    fn decode(json: &Value) -> serde_json::Result<Box<Self>> {
        let metadata = ObjectMeta::deserialize(&json["metadata"])?;
        // This runs in a reflector, which one object must not be able to end.
        let value = catch_unwind(AssertUnwindSafe(|| T::deserialize(json)));
        let value = value.map_err(|_| serde_json::Error::custom("the decoder panicked"))??;
        Ok(Box::new(Self { metadata, value }))
    }
}

impl<T> Object<T> {
    /// Its namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.key.name()
    }

    /// Its UID, which tells it from an earlier object of the same name.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Its metadata, less `managedFields`.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.fields().metadata
    }

    pub(super) fn controller(&self) -> Option<&OwnerReference> {
        self.controller.as_deref()
    }

    pub(super) fn json(&self) -> Value {
        serde_json::from_str(&self.json).unwrap_or_default()
    }

    fn fields(&self) -> &Fields<T> {
        self.fields.get_or_init(|| match (self.decode_fields)(&self.json()) {
            Ok(fields) => fields,
            // The decoder's own words could quote a Secret.
            Err(_) => unreachable!("{} decoded on arrival", self.key),
        })
    }
}

impl<T: DeserializeOwned> Object<T> {
    pub(super) fn decode<'de, D: Deserializer<'de>>(stored: D) -> Result<Self, D::Error> {
        let json = Without(&["metadata", "managedFields"]).deserialize(stored)?;
        let fields = Fields::decode(&json).map_err(D::Error::custom)?;
        Ok(Self {
            key: key_of(&json),
            uid: fields.metadata.uid.as_deref().unwrap_or_default().into(),
            controller: controller_of(&fields.metadata).cloned().map(Box::new),
            json: serde_json::to_string(&json).map_err(D::Error::custom)?.into(),
            fields: fields.into(),
            decode_fields: Fields::decode,
        })
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fields().value
    }
}

/// Leaves out the object, which may be a Secret.
impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.key).finish_non_exhaustive()
    }
}

pub(super) fn controller_of(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))
}

/// Decodes within the mirror's own decoder, which keeps an object's values out of its errors.
struct Decoded<T>(Object<T>);

impl<'de, T: DeserializeOwned> Deserialize<'de> for Decoded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Object::decode(deserializer).map(Self)
    }
}

pub(super) fn watch<T>(kind: Kind, query: Query, indexes: Vec<Index<T>>) -> Watch<Object<T>>
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    watch_keeping(kind, query, indexes, |object| object)
}

/// Most children are only compared with what a pass wants, which their text serves for.
pub(super) fn watch_children<C>(kind: Kind, query: Query) -> Watch<Object<C>>
where
    C: DeserializeOwned + Send + Sync + 'static,
{
    watch_keeping(kind, query, Vec::new(), |child| Object { fields: OnceLock::new(), ..child })
}

fn watch_keeping<T>(
    kind: Kind,
    query: Query,
    indexes: Vec<Index<T>>,
    keep: fn(Object<T>) -> Object<T>,
) -> Watch<Object<T>>
where
    T: DeserializeOwned + Send + Sync + 'static,
{
    let is_plain = indexes.is_empty();
    let set_up = move |builder: MirrorBuilder<Decoded<T>>| {
        let owner = |it: &Object<T>| Vec::from_iter(it.controller().map(|it| it.uid.clone()));
        let builder = builder.project(move |decoded| keep(decoded.0)).index(BY_OWNER, owner);
        indexes.iter().cloned().fold(builder, |builder, (name, values)| {
            builder.index(name, move |it| {
                catch_unwind(AssertUnwindSafe(|| values(it))).unwrap_or_default()
            })
        })
    };
    Watch::from_recipe(kind, query, is_plain, Recipe::new(set_up))
}
