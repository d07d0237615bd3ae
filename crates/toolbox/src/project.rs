//! Which folder a confined command may write in, when its allowed path cannot be lent whole.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use ac_config::{Config, home};
use ac_git::is_checkout;
use ac_sandbox::{PathPolicy, places_of, real};
use ac_verb::paths::PathScope;

/// In the home folder, besides those whose names begin with a dot.
const PROGRAM_FOLDERS: [&str; 3] = ["Applications", "Library", "bin"];

/// The folder to lend in place of `root`, or why there is none.
///
/// Of the folders around `directory` that can be lent, it is the outermost allowed path, or else the
/// outermost checkout, or else `directory` itself.
pub fn project(
    config: &Config,
    path_scope: &PathScope,
    path_policy: &PathPolicy,
    root: &Path,
    directory: &Path,
) -> Result<PathBuf, String> {
    let around = || directory.ancestors().take_while(|folder| folder.starts_with(root));
    let allowed = around().filter(|folder| path_scope.allowed.iter().any(|path| path == folder));
    if let Some(path) = allowed.filter(|path| path_policy.why_unwritable(path).is_none()).last() {
        return Ok(path.into());
    }
    let (home, programs) = (real(&home()), program_places(config));
    let holds_programs = |folder: &Path| {
        let is_the_systems = home.starts_with(root) && !folder.starts_with(&home);
        is_the_systems || programs.iter().any(|it| it.starts_with(folder) || folder.starts_with(it))
    };
    let obstacle = |folder: &Path| {
        let [_, git_folder] = places_of(folder);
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
    if let Some(why) = obstacle(directory) {
        return Err(why);
    }
    let lendable = around().take_while(|folder| obstacle(folder).is_none());
    Ok(lendable.filter(|folder| is_checkout(folder)).last().unwrap_or(directory).to_owned())
}

/// The real paths of what the owner's programs run or read as settings, outside the sandbox.
///
/// Dotfile managers and installers put links there, so what those lead to counts too.
fn program_places(config: &Config) -> Vec<PathBuf> {
    let entries =
        |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    let home = home();
    let is_for_programs = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.') || PROGRAM_FOLDERS.contains(&&*name)
    };
    let mut places: Vec<_> = entries(&home).filter(is_for_programs).collect();
    let environment = config.job_environment();
    let searched = environment.get("PATH").into_iter().flat_map(env::split_paths);
    places.extend(searched.filter(|folder| folder.is_absolute()));
    let in_home = places.iter().filter(|place| place.starts_with(&home));
    let links: Vec<_> =
        in_home.flat_map(|place| entries(place)).filter(|it| it.is_symlink()).collect();
    let home = real(&home);
    // A link to the home folder itself would leave no project.
    places
        .iter()
        .chain(&links)
        .map(|place| real(place))
        .filter(|place| !home.starts_with(place))
        .collect()
}
