//! Deletes this machine's files that are no longer wanted, unless that looks like an accident.

use schemars::JsonSchema;
use serde::Serialize;

use super::mirror_dir::{MirrorDir, Names};

/// A prune of fewer files than this is never vetoed, however small the mirror.
const MIN_VETOED: usize = 5;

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

/// Deletes the owned files that are not wanted, and removes them from `owned`. `failed` counts
/// those that cannot be deleted.
pub fn prune(
    mirror_dir: &MirrorDir,
    owned: &mut Names,
    wanted: &Names,
    failed: &mut usize,
) -> Pruning {
    let present = match mirror_dir.list() {
        Ok(present) => present,
        Err(error) => return Pruning::vetoed(format!("cannot list the mirror: {error}")),
    };
    // On a case-insensitive file system, a wanted file may be listed under its earlier spelling.
    let respelled = wanted.difference(&present).filter(|name| mirror_dir.has(name));
    let respelled: Names = respelled.map(|name| name.to_lowercase()).collect();
    let unwanted =
        owned.difference(wanted).filter(|name| !respelled.contains(&name.to_lowercase()));
    let unwanted: Names = unwanted.cloned().collect();

    let to_delete = unwanted.intersection(&present).count();
    let all = present.len();
    if to_delete >= MIN_VETOED && to_delete * 2 > all {
        return Pruning::vetoed(format!(
            "it would delete {to_delete} of {all} files, which is over half"
        ));
    }
    let mut pruning = Pruning::default();
    for name in unwanted {
        if present.contains(&name) {
            if let Err(error) = mirror_dir.remove(&name) {
                tracing::warn!("cannot prune {name:?}: {error}");
                *failed += 1;
                continue;
            }
            pruning.pruned += 1;
        }
        owned.remove(&name);
    }
    pruning
}
