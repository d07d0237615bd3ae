//! Persistent caches for jobs' package managers. They are separate from the owner's, which a
//! confined job could otherwise poison.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_config::home;
use cap_std::{ambient_authority, fs::Dir};

const CACHES: [(&str, &str); 11] = [
    ("BUN_INSTALL_CACHE_DIR", "bun"),
    ("CARGO_HOME", "cargo"),
    ("GOCACHE", "go-build"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
    ("PIP_CACHE_DIR", "pip"),
    ("PYTHONUSERBASE", "python"),
    ("UV_CACHE_DIR", "uv"),
    ("XDG_CACHE_HOME", "xdg"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("npm_config_cache", "npm"),
];
const TEMPORARY: [&str; 5] = ["CLAUDE_CODE_TMPDIR", "TEMP", "TMP", "TMPDIR", "XDG_RUNTIME_DIR"];

/// Creates the folders, and returns the variables that point a job's tools at them and at the
/// owner's registries.
pub fn prepare(
    caches: &Path,
    temporary: &Path,
    cargo_home: Option<&Path>,
) -> io::Result<Vec<(&'static str, PathBuf)>> {
    ac_os::files::create_private_dir(caches)?;
    // Jobs write here, so no link of theirs may be followed out of it.
    let dir = Dir::open_ambient_dir(caches, ambient_authority())?;
    let owners_config =
        cargo_home.map_or_else(|| home().join(".cargo"), Path::to_owned).join("config.toml");
    if owners_config.exists() {
        let _ = dir.create_dir("cargo");
        let _ = ac_os::confine::link(&dir, "cargo/config.toml", &owners_config);
    }
    let mut variables: Vec<_> = CACHES.map(|(name, folder)| (name, caches.join(folder))).into();
    variables.extend(TEMPORARY.map(|name| (name, temporary.to_owned())));
    if let Ok(npmrc) = fs::read_to_string(home().join(".npmrc")) {
        fs::write(temporary.join(".npmrc"), without_credentials(&npmrc))?;
        variables.push(("npm_config_userconfig", temporary.join(".npmrc")));
    }
    Ok(variables)
}

/// Keeps only the lines of an `.npmrc` that say where packages come from.
fn without_credentials(npmrc: &str) -> String {
    let is_plain = |line: &&str| {
        line.split_once('=').is_some_and(|(key, value)| {
            let key = key.trim_start_matches('\u{feff}').trim();
            (key.ends_with("registry") || ["cafile", "strict-ssl"].contains(&key))
                && !value.contains('@')
        })
    };
    npmrc.lines().filter(is_plain).flat_map(|line| [line, "\n"]).collect()
}
