//! Puts every family of verbs into one registry.

use ac_catalog::Declaration;
use ac_core_verbs::{Registry, adapt, adapt_extension};

/// The verbs that every agent has, before any extension adds its own.
pub fn built_in() -> Registry {
    let mut verbs = ac_core_verbs::verbs();
    verbs.extend(ac_toolbox::verbs().into_iter().map(adapt));
    verbs.extend(ac_v2_verbs::verbs().into_iter().map(adapt));
    verbs.extend(ac_extensions::verbs().into_iter().map(adapt_extension));
    Registry::new(verbs)
}

/// What the built-in verbs declare about themselves.
pub fn declarations() -> Vec<Declaration> {
    built_in().all().iter().map(|verb| verb.declaration()).collect()
}
