use bstr::{BStr, BString};
use indexmap::IndexMap;

use crate::{Fault, Value};

/// A file's keys and values, in their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata(IndexMap<BString, Value>);

impl Metadata {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(BStr::new(key))
    }

    /// Puts `key` at the end, as ggml does, and returns the value that it replaces.
    pub fn set(&mut self, key: impl Into<BString>, value: Value) -> Option<Value> {
        let key = key.into();
        let old = self.0.shift_remove(&key);
        self.0.insert(key, value);
        old
    }

    /// Removes `key`, and returns its value.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.0.shift_remove(BStr::new(key))
    }

    /// The keys and values, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&BStr, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_ref(), value))
    }

    /// The multiple of bytes at which each tensor starts.
    pub fn alignment(&self) -> Result<u64, Fault> {
        match self.get("general.alignment") {
            None => Ok(32),
            Some(&Value::U32(alignment)) if alignment.is_power_of_two() => Ok(alignment.into()),
            Some(other) => Err(Fault::Alignment(format!("{other} ({})", other.kind().name()))),
        }
    }
}
