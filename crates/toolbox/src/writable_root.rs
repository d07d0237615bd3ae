//! Chooses the folder that a sandboxed command may write in, when its whole allowed path cannot be
//! made writable.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ac_config::{Config, home};
use ac_git::{GitFolders, is_checkout};
use ac_sandbox::{PathPolicy, real};
use ac_verb::paths::PathScope;

/// The folders in the home folder that hold programs, besides those whose names begin with a dot.
const PROGRAM_FOLDERS: [&str; 3] = ["Applications", "Library", "bin"];

/// Returns the folder to make writable in place of `root`, or why there is none.
///
/// Among the folders around `directory` that can be made writable, it is the outermost allowed
/// path, or else the outermost checkout, or else `directory` itself.
pub fn choose(
    config: &Config,
    path_scope: &PathScope,
    path_policy: &PathPolicy,
    root: &Path,
    directory: &Path,
) -> Result<PathBuf, String> {
    let ancestors = || directory.ancestors().take_while(|folder| folder.starts_with(root));
    let allowed = ancestors().filter(|folder| path_scope.allowed.iter().any(|path| path == folder));
    if let Some(path) = allowed.filter(|path| path_policy.why_unwritable(path).is_none()).last() {
        return Ok(path.into());
    }
    let home = real(&home());
    let programs = program_paths(config);
    let holds_programs = |folder: &Path| {
        let is_system_folder = home.starts_with(root) && !folder.starts_with(&home);
        is_system_folder
            || programs.iter().any(|it| it.starts_with(folder) || folder.starts_with(it))
    };
    let why_unwritable = |folder: &Path| {
        let git_folder = GitFolders::find(folder).map_or(folder.into(), |git| git.common);
        let why = match path_policy.why_unwritable(folder) {
            Some(why) => why,
            None if holds_programs(folder) => {
                "it may hold programs or their settings, and is not itself an allowed path".into()
            }
            None if !path_scope.allows(&git_folder) => "its git folder is out of reach".into(),
            None => return None,
        };
        Some(format!("{} cannot be made writable: {why}", folder.display()))
    };
    if let Some(why) = why_unwritable(directory) {
        return Err(why);
    }
    let writable = ancestors().take_while(|folder| why_unwritable(folder).is_none());
    Ok(writable.filter(|folder| is_checkout(folder)).last().unwrap_or(directory).to_owned())
}

/// Returns the real paths of the programs and settings that the owner uses outside the sandbox.
///
/// Dotfile managers and installers put symlinks there, so their targets count too.
fn program_paths(config: &Config) -> Vec<PathBuf> {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let home = home();
    let is_for_programs = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.') || PROGRAM_FOLDERS.contains(&&*name)
    };
    let mut paths: Vec<_> = entries(&home).filter(is_for_programs).collect();
    let environment = config.job_environment();
    let searched = environment.get("PATH").into_iter().flat_map(env::split_paths);
    paths.extend(searched.filter(|folder| folder.is_absolute()));
    let in_home = paths.iter().filter(|path| path.starts_with(&home));
    let links: Vec<_> =
        in_home.flat_map(|path| entries(path)).filter(|it| it.is_symlink()).collect();
    let home = real(&home);
    // A link to the home folder itself would leave no project.
    paths
        .iter()
        .chain(&links)
        .map(|path| real(path))
        .filter(|path| !home.starts_with(path))
        .collect()
}
