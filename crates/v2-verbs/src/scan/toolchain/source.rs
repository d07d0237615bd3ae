//! Infers what installed a program from its path.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum InstallSource {
    Cargo,
    #[serde(rename = "pip/pipx")]
    Pip,
    #[serde(rename = "winget/store")]
    Winget,
    #[serde(rename = "apt/system")]
    System,
    Scoop,
    Choco,
    Nvm,
    Installer,
    UserInstall,
    Snap,
    #[serde(rename = "")]
    Unknown,
}

/// Parts of a path that identify a package manager, wherever they occur.
const MANAGERS: [(InstallSource, &[&str]); 7] = [
    (InstallSource::Scoop, &["/scoop/"]),
    (InstallSource::Choco, &["/chocolatey/"]),
    (InstallSource::Winget, &["/winget/", "/windowsapps/"]),
    (InstallSource::Snap, &["/snap/"]),
    (InstallSource::Cargo, &["/.cargo/", "/cargo/bin/", "/.rustup/"]),
    (InstallSource::Nvm, &["/.nvm/", "/nvm/", "/nvm4w/"]),
    (InstallSource::Pip, &["/pipx/", "/uv/tools/", "/site-packages/"]),
];

/// How a path starts, after any drive letter.
const PREFIXES: [(InstallSource, &[&str]); 2] = [
    (InstallSource::Installer, &["/usr/local/", "/opt/", "/applications/", "/program files"]),
    (InstallSource::System, &["/usr/", "/bin/", "/sbin/", "/lib/", "/system/", "/windows/"]),
];

impl InstallSource {
    pub fn of(path: &str, real_path: &str, home: &str) -> Self {
        let [path, real_path, home] = [path, real_path, home].map(normalize);
        // Both count: a snap is a link to `/usr/bin/snap`, and pipx links into `~/.local/bin`.
        let is_marked = |mark: &&str| path.contains(mark) || real_path.contains(mark);
        let is_prefix = |start: &&str| real_path.starts_with(start);
        if let Some((manager, _)) = MANAGERS.iter().find(|(_, marks)| marks.iter().any(is_marked)) {
            *manager
        } else if path.contains("/python") && path.contains("/scripts/") {
            Self::Pip
        } else if real_path.contains("/appdata/local/programs/") {
            Self::Installer
        } else if !home.is_empty() && real_path.starts_with(&format!("{home}/")) {
            Self::UserInstall
        } else {
            let prefix = PREFIXES.iter().find(|(_, starts)| starts.iter().any(is_prefix));
            prefix.map_or(Self::Unknown, |(source, _)| *source)
        }
    }
}

/// Returns a path in lower case, with forward slashes and no drive letter.
fn normalize(path: &str) -> String {
    let path = path.to_lowercase().replace('\\', "/");
    path[path.find('/').unwrap_or(0)..].trim_end_matches('/').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_its_source_on_linux() {
        for (path, real_path, source) in [
            ("/bin/git", "/usr/bin/git", InstallSource::System),
            ("/snap/bin/go", "/usr/bin/snap", InstallSource::Snap),
            (
                "/home/u/.local/bin/ruff",
                "/home/u/.local/pipx/venvs/ruff/bin/ruff",
                InstallSource::Pip,
            ),
            ("/home/u/.cargo/bin/rg", "/home/u/.cargo/bin/rg", InstallSource::Cargo),
            ("/usr/bin/pwsh", "/opt/microsoft/pwsh", InstallSource::Installer),
            ("/home/u/bin/just", "/home/u/bin/just", InstallSource::UserInstall),
            ("/home/uma/just", "/home/uma/just", InstallSource::Unknown),
        ] {
            assert_eq!(InstallSource::of(path, real_path, "/home/u"), source, "{path}");
        }
    }

    #[test]
    fn a_path_tells_its_source_on_windows() {
        for (path, source) in [
            (r"C:\Users\U\scoop\shims\jq.exe", InstallSource::Scoop),
            (r"C:\ProgramData\chocolatey\bin\make.exe", InstallSource::Choco),
            (r"C:\Users\U\AppData\Local\Microsoft\WindowsApps\pwsh.exe", InstallSource::Winget),
            (r"C:\Users\U\AppData\Roaming\Python\Python312\Scripts\uv.exe", InstallSource::Pip),
            (
                r"C:\Users\U\AppData\Local\Programs\Python\Python312\python.exe",
                InstallSource::Installer,
            ),
            (r"C:\nvm4w\nodejs\node.exe", InstallSource::Nvm),
            (r"D:\Program Files (x86)\Git\git.exe", InstallSource::Installer),
            (r"C:\WINDOWS\system32\curl.exe", InstallSource::System),
            (r"c:\users\u\.local\bin\claude.exe", InstallSource::UserInstall),
        ] {
            assert_eq!(InstallSource::of(path, path, r"C:\Users\U"), source, "{path}");
        }
    }
}
