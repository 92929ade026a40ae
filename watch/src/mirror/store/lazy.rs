//! An object that is decoded when it is read, and kept decoded while it goes on being read.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Decode, Entry, Form, Invalid, packed::Packed};
use crate::{sync::lock, wire::Kind};

/// What the lazy objects of one mirror share.
pub(super) struct Decoder<T> {
    pub(super) kind: Kind,
    pub(super) decode: Decode<T>,
    pub(super) form: Form,
    pub(super) found_invalid: AtomicUsize,
}

pub(super) struct Lazy<T> {
    packed: Packed,
    decoder: Arc<Decoder<T>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    kept: Kept<T>,
    /// A consumer may hold a version, and read it, long after the store has let it go.
    is_stored: bool,
}

enum Kept<T> {
    Nothing,
    /// Read since the last sweep.
    Read(Arc<T>),
    /// The next sweep lets it go.
    Unread(Arc<T>),
    Invalid(Arc<Invalid>),
}

impl<T> Lazy<T> {
    pub(super) fn new(packed: Packed, decoder: Arc<Decoder<T>>) -> Self {
        Self { packed, decoder, state: Mutex::new(State { kept: Kept::Nothing, is_stored: true }) }
    }

    pub(super) fn read(&self, entry: &Entry<T>) -> Result<Arc<T>, Arc<Invalid>> {
        if self.decoder.form != Form::Cached {
            return self.decode(entry);
        }
        // Held while decoding, so that readers on several threads decode once between them.
        let mut state = lock(&self.state);
        let object = match &state.kept {
            Kept::Read(object) => return Ok(Arc::clone(object)),
            Kept::Invalid(invalid) => return Err(Arc::clone(invalid)),
            Kept::Unread(object) => Arc::clone(object),
            Kept::Nothing => self.decode(entry).inspect_err(|invalid| {
                invalid.log(&self.decoder.kind, entry.key());
                self.decoder.found_invalid.fetch_add(state.is_stored.into(), Relaxed);
                state.kept = Kept::Invalid(Arc::clone(invalid));
            })?,
        };
        state.kept = Kept::Read(Arc::clone(&object));
        Ok(object)
    }

    /// Lets the decoded object go, unless it was read since the last call.
    pub(super) fn sweep(&self) {
        let kept = &mut lock(&self.state).kept;
        match kept {
            Kept::Read(object) => *kept = Kept::Unread(Arc::clone(object)),
            Kept::Unread(_) => *kept = Kept::Nothing,
            Kept::Nothing | Kept::Invalid(_) => {}
        }
    }

    pub(super) fn leave_store(&self) {
        let mut state = lock(&self.state);
        if std::mem::take(&mut state.is_stored) && matches!(state.kept, Kept::Invalid(_)) {
            self.decoder.found_invalid.fetch_sub(1, Relaxed);
        }
    }

    fn decode(&self, entry: &Entry<T>) -> Result<Arc<T>, Arc<Invalid>> {
        let invalid = |json: &[u8], reason| {
            Arc::new(Invalid::new(entry.key(), entry.uid(), entry.resource_version(), json, reason))
        };
        let json = self.packed.unpack().map_err(|error| invalid(&[], error.into()))?;
        (self.decoder.decode)(&json, None).map(Arc::new).map_err(|reason| invalid(&json, reason))
    }
}
