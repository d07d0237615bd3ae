//! The registry's variables, and `PATHEXT`.

use std::{
    env,
    ffi::{OsStr, OsString},
    path::{self, Path, PathBuf},
    process::Command,
};

use windows_registry::{CURRENT_USER, Key, LOCAL_MACHINE};

use crate::{
    environment::Variables,
    programs::{Found, SearchPath},
};

const MACHINE_VARIABLES: &str = r"SYSTEM\CurrentControlSet\Control\Session Manager\Environment";
const USER_VARIABLES: &str = "Environment";
/// The rest of `PATHEXT`, such as `.js`, opens through a file association and cannot be spawned.
const EXTENSIONS: [&str; 4] = ["com", "exe", "bat", "cmd"];
/// A variable's value may name another, or itself.
const MAX_EXPANSION_DEPTH: usize = 4;

/// The `PATH` that a new logon would get. Our own is as old as this process.
pub fn registry_path() -> Option<OsString> {
    let registry = Registry::open();
    let machine = read(&registry.machine, "Path")?;
    let user = read(&registry.user, "Path");
    Some(registry.expand(&[machine, user.unwrap_or_default()].join(";")).into())
}

/// The other variables that a new logon would get.
pub fn registry_variables() -> Option<Variables> {
    let registry = Registry::open();
    let keys = [&registry.machine, &registry.user].into_iter().flatten();
    let names = keys.flat_map(Key::values).flatten().map(|(name, _)| name);
    let names = names.filter(|name| !name.eq_ignore_ascii_case("Path"));
    Some(
        names
            .filter_map(|name| Some((name.clone(), registry.expand(&registry.variable(&name)?))))
            .collect(),
    )
}

struct Registry {
    machine: Option<Key>,
    user: Option<Key>,
}

impl Registry {
    fn open() -> Self {
        Self {
            machine: LOCAL_MACHINE.open(MACHINE_VARIABLES).ok(),
            user: CURRENT_USER.open(USER_VARIABLES).ok(),
        }
    }

    fn variable(&self, name: &str) -> Option<String> {
        // The machine's value of this is `SYSTEM`.
        let mut stored = [&self.user, &self.machine]
            .into_iter()
            .filter(|_| !name.eq_ignore_ascii_case("USERNAME"));
        stored.find_map(|key| read(key, name)).or_else(|| env::var(name).ok())
    }

    fn expand(&self, text: &str) -> String {
        expand(text, &|name| self.variable(name), MAX_EXPANSION_DEPTH)
    }
}

fn read(key: &Option<Key>, name: &str) -> Option<String> {
    key.as_ref()?.get_string(name).ok()
}

pub fn file_names(name: &str) -> Vec<String> {
    if has_program_extension(Path::new(name)) {
        return vec![name.to_owned()];
    }
    let listed = env::var("PATHEXT").unwrap_or_default().to_ascii_lowercase();
    let listed = listed.split(';').filter_map(|it| it.trim().strip_prefix('.'));
    let mut extensions: Vec<_> = listed.filter(|it| EXTENSIONS.contains(it)).collect();
    if extensions.is_empty() {
        extensions.extend(EXTENSIONS);
    }
    extensions.iter().map(|extension| format!("{name}.{extension}")).collect()
}

/// An App Execution Alias cannot be opened, so this looks at the entry itself before following it.
pub fn is_program(path: &Path) -> bool {
    has_program_extension(path)
        && path.symlink_metadata().is_ok_and(|it| it.is_file() || it.is_symlink() && path.is_file())
}

/// std searches the child's `PATH`, for an `.exe` alone.
pub fn command(name: &str) -> Command {
    with_path(name, &full_path())
}

pub fn as_typed(program: &str, directory: &Path) -> Command {
    // `cmd.exe` refuses a current folder that starts with `\\?\`.
    let directory = dunce::simplified(directory);
    let path = full_path();
    let (found, as_given) = if program.contains(path::is_separator) {
        (SearchPath(vec![directory.to_owned()]).find(program), directory.join(program))
    } else {
        (path.find(program), program.into())
    };
    let mut command = match found {
        Some(Found::Program(file) | Found::Shim(file)) => with_path(file, &path),
        None => with_path(as_given, &path),
    };
    command.current_dir(directory).env_remove("PWD");
    command
}

/// Our own folders, and then those that the registry has gained since.
fn full_path() -> SearchPath {
    let own = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<PathBuf> = Vec::new();
    for folder in env::split_paths(&own).chain(SearchPath::current().0) {
        if folder.is_absolute() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    SearchPath(folders)
}

fn with_path(program: impl AsRef<OsStr>, path: &SearchPath) -> Command {
    let mut command = Command::new(program);
    command.envs(env::join_paths(&path.0).map(|path| ("PATH", path)));
    command
}

fn has_program_extension(path: &Path) -> bool {
    path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it.eq_ignore_ascii_case(known)))
}

/// Replaces each `%NAME%`. The system's own function knows only this process's variables.
fn expand(mut text: &str, variable: &impl Fn(&str) -> Option<String>, depth: usize) -> String {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once('%').filter(|_| depth > 0) {
        expanded.push_str(before);
        let named = rest.split_once('%').filter(|(name, _)| !name.is_empty());
        match named.and_then(|(name, after)| Some((variable(name)?, after))) {
            Some((value, after)) => {
                expanded.push_str(&expand(&value, variable, depth - 1));
                text = after;
            }
            None => {
                expanded.push('%');
                text = rest;
            }
        }
    }
    expanded + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_and_the_rest_is_kept() {
        let variable = |name: &str| match name {
            "ROOT" => Some(r"C:\x".to_owned()),
            "TOOL" => Some(r"%ROOT%\tool".to_owned()),
            "LOOP" => Some("%LOOP%".to_owned()),
            _ => None,
        };
        let expanded = expand("%TOOL%;100%;%ROOT%;%NONE%;%LOOP%", &variable, MAX_EXPANSION_DEPTH);
        assert_eq!(expanded, r"C:\x\tool;100%;C:\x;%NONE%;%LOOP%");
    }
}
