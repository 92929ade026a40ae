//! Objects kept as compressed JSON.
//!
//! Objects of one kind differ in little, and a list puts those of one workload side by side.
//! So each is compressed with a recent sibling as its dictionary.

use std::{cell::RefCell, io, sync::Arc};

use zstd::{
    bulk::Compressor,
    stream::raw::CParameter,
    zstd_safe::{DCtx, get_error_name},
};

const LEVEL: i32 = 1;
/// A table that fits the processor's nearest cache, and no matches too short to pay for themselves.
/// For Pods that is both quicker and smaller than the level's own choice.
const TUNING: [CParameter; 2] = [CParameter::HashLog(12), CParameter::MinMatch(6)];
/// An object that keeps more than one part in this many is unlike the dictionary.
const POOR_RATIO: usize = 8;

pub(super) struct Packed {
    /// Freed with the last object that uses it.
    dictionary: Arc<[u8]>,
    compressed: Box<[u8]>,
    length: usize,
}

impl Packed {
    pub(super) fn size(&self) -> usize {
        self.compressed.len()
    }

    pub(super) fn unpack(&self) -> Result<Vec<u8>, &'static str> {
        thread_local! {
            /// Kept, since it is many times the size of a usual object.
            static CONTEXT: RefCell<DCtx<'static>> = RefCell::default();
        }
        let mut json = Vec::with_capacity(self.length);
        let unpacked = CONTEXT.with_borrow_mut(|zstd| {
            zstd.decompress_using_dict(&mut json, &self.compressed, &self.dictionary)
        });
        unpacked.map(|_| json).map_err(get_error_name)
    }
}

#[derive(Default)]
pub(super) struct Packer {
    current: Option<(Arc<[u8]>, Compressor<'static>)>,
    /// The bytes that poor matches have cost since the dictionary was chosen.
    wasted: usize,
}

impl Packer {
    pub(super) fn pack(&mut self, json: &[u8]) -> io::Result<Packed> {
        let (dictionary, zstd) = match &mut self.current {
            Some(current) => current,
            None => self.choose_dictionary(json)?,
        };
        // Copied rather than shrunk, which would leave holes all over the heap.
        let compressed = zstd.compress(json)?.as_slice().into();
        let packed = Packed { dictionary: Arc::clone(dictionary), compressed, length: json.len() };

        // A new dictionary costs a whole object, so wait until poor matches have cost more.
        self.wasted += packed.size().saturating_sub(json.len() / POOR_RATIO);
        if self.wasted > 2 * json.len() {
            self.choose_dictionary(json)?;
        }
        Ok(packed)
    }

    fn choose_dictionary(
        &mut self,
        json: &[u8],
    ) -> io::Result<&mut (Arc<[u8]>, Compressor<'static>)> {
        let mut zstd = Compressor::with_dictionary(LEVEL, json)?;
        TUNING.into_iter().try_for_each(|parameter| zstd.set_parameter(parameter))?;
        self.wasted = 0;
        Ok(self.current.insert((json.into(), zstd)))
    }
}
