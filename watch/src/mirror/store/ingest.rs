use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Entry, Form, Invalid,
    entry::Payload,
    lazy::{Decoder, Lazy},
    packed::{Packed, Packer},
};
use crate::wire::{Item, Kind};

/// JSON that keeps more than one part in this many is mostly opaque data, such as keys. That is no
/// larger decoded, so keeping both forms would double it to no purpose.
const OPAQUE_RATIO: usize = 3;

/// The index names and values under which an object is found.
pub(crate) type Terms = Vec<(&'static str, String)>;

/// Turns JSON into the mirror's type, and collects its terms when asked to.
pub(crate) type Decode<T> =
    Arc<dyn Fn(&[u8], Option<&mut Terms>) -> Result<T, String> + Send + Sync>;

/// Takes each object on its own, so that a bad one affects no other.
pub(crate) struct Ingest<T> {
    decoder: Arc<Decoder<T>>,
    packer: Packer,
}

impl<T> Ingest<T> {
    pub(crate) fn new(kind: Kind, decode: Decode<T>, form: Form) -> Self {
        let decoder = Arc::new(Decoder { kind, decode, form, found_invalid: 0.into() });
        Self { decoder, packer: Packer::default() }
    }

    pub(crate) fn form(&self) -> Form {
        self.decoder.form
    }

    /// How many entries a read has found not to decode.
    pub(crate) fn found_invalid(&self) -> usize {
        self.decoder.found_invalid.load(Relaxed)
    }

    /// The entry for `item`, which is `stored` itself if nothing differs.
    pub(crate) fn entry(&mut self, item: Item, stored: Option<Entry<T>>) -> Entry<T> {
        if let Some(stored) = stored.filter(|stored| stored.is_made_from(&item)) {
            return stored;
        }
        let mut terms = Terms::new();
        let lazy = self
            .pack(&item.json)
            .map(|packed| Payload::Lazy(Box::new(Lazy::new(packed, Arc::clone(&self.decoder)))));
        let payload = match lazy {
            Some(lazy) if self.form() != Form::CompactAndIndexed => lazy,
            lazy => match (self.decoder.decode)(&item.json, Some(&mut terms)) {
                Ok(object) => lazy.unwrap_or_else(|| Payload::Decoded(Arc::new(object))),
                Err(reason) => {
                    let Item { key, uid, revision, json } = &item;
                    let invalid = Invalid::new(key, uid, revision.as_str(), json, reason);
                    invalid.log(&self.decoder.kind, key);
                    Payload::Invalid(Arc::new(invalid))
                }
            },
        };
        Entry::new(item, terms, payload)
    }

    /// An object that cannot be packed is still good decoded.
    fn pack(&mut self, json: &[u8]) -> Option<Packed> {
        let is_worth_it = |packed: &Packed| packed.size() <= json.len() / OPAQUE_RATIO;
        match self.form() {
            Form::Decoded => None,
            Form::Cached => self.packer.pack(json).ok().filter(is_worth_it),
            Form::Compact | Form::CompactAndIndexed => self.packer.pack(json).ok(),
        }
    }
}
