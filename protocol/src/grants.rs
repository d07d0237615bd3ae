use std::collections::{BTreeMap, BTreeSet};

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Id;

/// Everything that a console lets its plugins do on one machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Grants {
    /// Names this exact set. It is compared as text and has no order.
    pub revision: String,
    /// The capabilities of each plugin.
    pub grants: BTreeMap<Id, BTreeSet<String>>,
}

impl Grants {
    /// Whether the plugin holds the capability.
    pub fn allows(&self, plugin: &Id, capability: &str) -> bool {
        self.grants.get(plugin).is_some_and(|held| held.contains(capability))
    }
}
