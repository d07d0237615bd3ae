//! What installed a program, judged by where it is.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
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

/// Parts of a path that give a package manager away, wherever they are.
const MANAGERS: [(Source, &[&str]); 7] = [
    (Source::Scoop, &["/scoop/"]),
    (Source::Choco, &["/chocolatey/"]),
    (Source::Winget, &["/winget/", "/windowsapps/"]),
    (Source::Snap, &["/snap/"]),
    (Source::Cargo, &["/.cargo/", "/cargo/bin/", "/.rustup/"]),
    (Source::Nvm, &["/.nvm/", "/nvm/", "/nvm4w/"]),
    (Source::Pip, &["/pipx/", "/uv/tools/", "/site-packages/"]),
];

/// How a path starts, after any drive letter.
const PLACES: [(Source, &[&str]); 2] = [
    (Source::Installer, &["/usr/local/", "/opt/", "/applications/", "/program files"]),
    (Source::System, &["/usr/", "/bin/", "/sbin/", "/lib/", "/system/", "/windows/"]),
];

impl Source {
    pub fn of(path: &str, real_path: &str, home: &str) -> Self {
        let [path, real_path, home] = [path, real_path, home].map(comparable);
        // Both count: a snap is a link to `/usr/bin/snap`, and pipx links into `~/.local/bin`.
        let is_marked = |mark: &&str| path.contains(mark) || real_path.contains(mark);
        let is_place = |start: &&str| real_path.starts_with(start);
        if let Some((manager, _)) = MANAGERS.iter().find(|(_, marks)| marks.iter().any(is_marked)) {
            *manager
        } else if path.contains("/python") && path.contains("/scripts/") {
            Self::Pip
        } else if real_path.contains("/appdata/local/programs/") {
            Self::Installer
        } else if !home.is_empty() && real_path.starts_with(&format!("{home}/")) {
            Self::UserInstall
        } else {
            let place = PLACES.iter().find(|(_, starts)| starts.iter().any(is_place));
            place.map_or(Self::Unknown, |(source, _)| *source)
        }
    }
}

/// In lower case, with forward slashes and no drive letter.
fn comparable(path: &str) -> String {
    let path = path.to_lowercase().replace('\\', "/");
    path[path.find('/').unwrap_or(0)..].trim_end_matches('/').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_tells_its_source_on_linux() {
        for (path, real_path, source) in [
            ("/bin/git", "/usr/bin/git", Source::System),
            ("/snap/bin/go", "/usr/bin/snap", Source::Snap),
            ("/home/u/.local/bin/ruff", "/home/u/.local/pipx/venvs/ruff/bin/ruff", Source::Pip),
            ("/home/u/.cargo/bin/rg", "/home/u/.cargo/bin/rg", Source::Cargo),
            ("/usr/bin/pwsh", "/opt/microsoft/pwsh", Source::Installer),
            ("/home/u/bin/just", "/home/u/bin/just", Source::UserInstall),
            ("/home/uma/just", "/home/uma/just", Source::Unknown),
        ] {
            assert_eq!(Source::of(path, real_path, "/home/u"), source, "{path}");
        }
    }

    #[test]
    fn a_path_tells_its_source_on_windows() {
        for (path, source) in [
            (r"C:\Users\U\scoop\shims\jq.exe", Source::Scoop),
            (r"C:\ProgramData\chocolatey\bin\make.exe", Source::Choco),
            (r"C:\Users\U\AppData\Local\Microsoft\WindowsApps\pwsh.exe", Source::Winget),
            (r"C:\Users\U\AppData\Roaming\Python\Python312\Scripts\uv.exe", Source::Pip),
            (r"C:\Users\U\AppData\Local\Programs\Python\Python312\python.exe", Source::Installer),
            (r"C:\nvm4w\nodejs\node.exe", Source::Nvm),
            (r"D:\Program Files (x86)\Git\git.exe", Source::Installer),
            (r"C:\WINDOWS\system32\curl.exe", Source::System),
            (r"c:\users\u\.local\bin\claude.exe", Source::UserInstall),
        ] {
            assert_eq!(Source::of(path, path, r"C:\Users\U"), source, "{path}");
        }
    }
}
