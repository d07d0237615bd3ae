use std::{ffi::OsString, fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

pub fn registry_path() -> Option<OsString> {
    None
}

pub fn registry_variables() -> Option<crate::environment::Variables> {
    None
}

pub fn file_names(name: &str) -> Vec<String> {
    vec![name.to_owned()]
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub fn command(name: &str) -> Command {
    Command::new(name)
}

pub fn as_typed(program: &str, directory: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(directory).env("PWD", directory);
    command
}
