//! Remembers what a handle has parsed from files that never change.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::workers::locked;

/// Each generation holds values parsed from at most this many bytes.
const GENERATION_BYTES: usize = 4 << 20;
const LEAST_ENTRY_BYTES: usize = 1 << 10;

type Entries = HashMap<(TypeId, String), (Arc<dyn Any + Send + Sync>, usize)>;

/// A cache in two generations: a value that goes unused for a whole generation is dropped.
#[derive(Debug, Default)]
pub struct Memo(Mutex<Generations>);

#[derive(Debug, Default)]
struct Generations {
    young: Entries,
    young_bytes: usize,
    old: Entries,
}

impl Memo {
    /// The value of this type under `name`. `load` makes it, and says from how many bytes.
    pub fn get<T: Any + Send + Sync>(
        &self,
        name: &str,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let key = (TypeId::of::<T>(), name.to_owned());
        let known = locked(&self.0).find(&key);
        if let Some(value) = known.and_then(|value| value.downcast().ok()) {
            return Ok(value);
        }
        let (value, bytes) = load()?;
        let value = Arc::new(value);
        locked(&self.0).keep(key, value.clone(), bytes.max(LEAST_ENTRY_BYTES));
        Ok(value)
    }
}

impl Generations {
    fn find(&mut self, key: &(TypeId, String)) -> Option<Arc<dyn Any + Send + Sync>> {
        if let Some((value, bytes)) = self.old.remove(key) {
            self.keep(key.clone(), value, bytes);
        }
        self.young.get(key).map(|(value, _)| value.clone())
    }

    fn keep(&mut self, key: (TypeId, String), value: Arc<dyn Any + Send + Sync>, bytes: usize) {
        if self.young_bytes + bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += bytes;
        self.young.insert(key, (value, bytes));
    }
}
