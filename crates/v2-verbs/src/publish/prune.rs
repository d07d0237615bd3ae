//! Deleting this machine's files that are no longer wanted, unless that looks like an accident.

use schemars::JsonSchema;
use serde::Serialize;

use super::tree::{Names, Tree};

/// Fewer deletions than this are never many, however small the mirror.
const MANY: usize = 5;

#[derive(Default, Serialize, JsonSchema)]
pub struct Pruning {
    /// Files deleted.
    pub pruned: usize,
    /// Why nothing was deleted, if the prune was refused.
    pub veto: Option<String>,
}

impl Pruning {
    pub fn vetoed(reason: impl Into<String>) -> Self {
        Self { pruned: 0, veto: Some(reason.into()) }
    }
}

/// Gives up the claim on each file that is gone, and counts those that will not go in `failed`.
pub fn prune(tree: &Tree, owned: &mut Names, wanted: &Names, failed: &mut usize) -> Pruning {
    let present = match tree.list() {
        Ok(present) => present,
        Err(error) => return Pruning::vetoed(format!("cannot list the mirror: {error}")),
    };
    // Where letter case does not count, a wanted file may be listed under its earlier spelling.
    let respelled = wanted.difference(&present).filter(|name| tree.has(name));
    let respelled: Names = respelled.map(|name| name.to_lowercase()).collect();
    let unwanted =
        owned.difference(wanted).filter(|name| !respelled.contains(&name.to_lowercase()));
    let unwanted: Names = unwanted.cloned().collect();

    let (doomed, all) = (unwanted.intersection(&present).count(), present.len());
    if doomed >= MANY && doomed * 2 > all {
        return Pruning::vetoed(format!(
            "it would delete {doomed} of {all} files, which is over half"
        ));
    }
    let mut pruning = Pruning::default();
    for name in unwanted {
        match present.contains(&name).then(|| tree.remove(&name)) {
            Some(Err(error)) => {
                tracing::warn!("cannot prune {name:?}: {error}");
                *failed += 1;
            }
            removed => {
                pruning.pruned += usize::from(removed.is_some());
                owned.remove(&name);
            }
        }
    }
    pruning
}
