//! `delete_path`. It checks the whole tree against the policy before it deletes any of it.

use std::{ffi::OsStr, path::Path, time::Instant};

use ac_git::{is_git_folder, is_git_name};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::real;
use ac_verb::{
    Context, Idempotency, PathScope, Verb,
    paths::{ResolvedPath, failure},
    tool,
};
use cap_fs_ext::DirExt;
use cap_std::fs::{Dir, FileType};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    PathInput, change, on_disk,
    open::entries,
    walk::{MAX_DEPTH, MAX_DURATION},
};

/// More than a large `node_modules` has.
const MAX_ENTRIES: usize = 500_000;

pub fn verbs() -> Vec<Verb> {
    vec![tool("filesystem", "delete_path", Idempotency::Recorded, on_disk(delete)).destructive().about(
        "Deletes a file, a link (not its target), or a folder with up to 500,000 entries. A folder \
         that is an allowed path, or holds `.git` or anything denied, is refused whole.",
    )]
}

#[derive(Serialize, JsonSchema)]
struct Deleted {
    /// Files, links and folders.
    deleted: usize,
}

/// Checks everything that would be deleted, before anything is.
struct DeleteCheck<'a> {
    path_scope: &'a PathScope,
    deadline: Instant,
    entries: usize,
}

fn delete(context: &Context, path_scope: &PathScope, input: PathInput) -> Result<Deleted, Fault> {
    let path = path_scope.resolve_entry(&input.path)?;
    change::check_allowed(context, &input.path, &path)?;
    if path_scope.allowed.iter().any(|root| root.starts_with(&path)) {
        return Err(refusal("it is or holds one of the allowed paths"));
    } else if path_scope.forbidden_below(&path).is_some() {
        return Err(refusal("it holds a path that is denied or hidden"));
    }
    let failed = failure("delete", &path);
    let _lock = change::lock(&path);
    let ResolvedPath { parent, name, path } = ResolvedPath::open(path).map_err(&failed)?;
    let kind = parent.symlink_metadata(&name).map_err(&failed)?.file_type();
    let mut delete_check =
        DeleteCheck { path_scope, deadline: Instant::now() + MAX_DURATION, entries: 0 };
    delete_check.check(&parent, &name, kind, &path, 0)?;
    let removed = ac_os::files::remove_tree_in(&parent, &path);
    let synced = ac_os::files::sync_open_dir(&parent);
    removed.map_err(|error| {
        let mut fault = failed(error);
        if kind.is_dir() {
            fault.message += "; all else that could be deleted is gone";
        }
        fault
    })?;
    synced.map_err(failed)?;
    Ok(Deleted { deleted: delete_check.entries })
}

impl DeleteCheck<'_> {
    fn check(
        &mut self,
        parent: &Dir,
        name: &OsStr,
        kind: FileType,
        path: &Path,
        depth: usize,
    ) -> Result<(), Fault> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES || depth > MAX_DEPTH || Instant::now() > self.deadline {
            let message = format!(
                "nothing was deleted: one call takes {MAX_ENTRIES} entries, {MAX_DEPTH} levels and \
                 {MAX_DURATION:?} of checking; delete the folder in parts"
            );
            return Err(Fault::new(ErrorCode::TooLarge, message));
        } else if is_git_name(name) || kind.is_dir() && is_git_folder(path, None) {
            return Err(refusal("it holds `.git` or a bare repository"));
        } else if kind.is_symlink() && self.leads_to_denied(path) {
            return Err(refusal("it is or holds a link to a path that is denied or hidden"));
        } else if kind.is_dir() {
            let dir = parent.open_dir_nofollow(name).map_err(failure("look into", path))?;
            for (name, kind) in entries(&dir).map_err(failure("look into", path))? {
                self.check(&dir, &name, kind, &path.join(&name), depth + 1)?;
            }
        }
        Ok(())
    }

    /// Whether a symlink leads to a denied path. The owner may have denied that path by the link's
    /// name, so deleting the link would lift the denial.
    fn leads_to_denied(&self, link: &Path) -> bool {
        let path_scope = self.path_scope;
        let target = real(link);
        let is_allowed = |denied: &Path| path_scope.root_of(denied).is_some();
        path_scope.forbidden().any(|denied| denied.starts_with(&target) && is_allowed(denied))
    }
}

fn refusal(why: &str) -> Fault {
    Fault::new(ErrorCode::Policy, format!("nothing was deleted: {why}"))
}
