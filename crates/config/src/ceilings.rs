//! The values of `policy.max_memory`, `max_cpus` and `max_processes`, each checked for its range.

use ac_protocol::resources::ResourceLimits;
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de::Error};

/// Reads a size, in bytes.
pub fn memory<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let bytes = Some(ByteSize::deserialize(deserializer)?.as_u64());
    ResourceLimits::new(bytes, None, None).check().map(|()| bytes).map_err(D::Error::custom)
}

/// Reads a number of CPUs, in thousandths.
pub fn cpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let millicpus = Some(ResourceLimits::millicpus_of(f64::deserialize(deserializer)?));
    ResourceLimits::new(None, millicpus, None).check().map(|()| millicpus).map_err(D::Error::custom)
}

pub fn processes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let count = Some(u64::deserialize(deserializer)?);
    ResourceLimits::new(None, None, count).check().map(|()| count).map_err(D::Error::custom)
}
