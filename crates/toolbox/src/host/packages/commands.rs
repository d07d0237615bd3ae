//! The command lines of each package manager, with no prompts and no `sudo`.

use ac_os::platform::Platform;
use ac_protocol::{ErrorCode, Fault};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::{manager::Manager, names};
use crate::host::{
    refused,
    runner::{QUERY_LIMITS, Runner},
};

pub const UNATTENDED: [(&str, &str); 5] = [
    ("APT_LISTCHANGES_FRONTEND", "none"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("HOMEBREW_NO_AUTOREMOVE", "1"),
    // Otherwise needrestart restarts services, the protected ones too.
    ("NEEDRESTART_MODE", "l"),
    ("NONINTERACTIVE", "1"),
];
/// With these options a name is never a regular expression, and unused packages are not removed
/// too.
const APT: &str = "--yes --quiet -o APT::Cmd::Pattern-Only=true -o APT::Get::AutomaticRemove=false \
    -o DPkg::Lock::Timeout=60 -o Dpkg::Use-Pty=false -o Dpkg::Options::=--force-confdef \
    -o Dpkg::Options::=--force-confold";
const NPM: &str = "--global --no-audit --no-fund --no-update-notifier";
const WINGET: &str = "--accept-source-agreements --disable-interactivity";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    Install,
    Remove,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Package {
    pub name: String,
    version: String,
    manager: Manager,
}

impl Manager {
    pub fn of_system(runner: &Runner) -> Option<Self> {
        let known: &[_] = match Platform::current() {
            Platform::Windows => &[Self::Winget, Self::Choco],
            Platform::MacOs => &[Self::Brew],
            Platform::Linux | Platform::Other => &[Self::Apt, Self::Brew],
        };
        known.iter().copied().find(|manager| runner.has(manager.program()))
    }

    pub fn program(self) -> &'static str {
        match self {
            Self::Apt => "apt-get",
            Self::Brew => "brew",
            Self::Winget => "winget",
            Self::Choco => "choco",
            Self::Npm => "npm",
        }
    }

    pub fn arguments(self, change: Change, name: &str) -> Vec<&str> {
        let parts: &[&str] = match (self, change) {
            (Self::Apt, Change::Install) => &["install --no-remove", APT],
            (Self::Apt, Change::Remove) => &["remove", APT],
            (Self::Brew, Change::Install) => &["install"],
            (Self::Brew, Change::Remove) => &["uninstall"],
            (Self::Winget, Change::Install) => {
                &["install --accept-package-agreements", WINGET, "--silent --exact --id"]
            }
            (Self::Winget, Change::Remove) => &["uninstall", WINGET, "--silent --exact --id"],
            (Self::Choco, Change::Install) => &["install --yes --no-progress"],
            (Self::Choco, Change::Remove) => &["uninstall --yes"],
            (Self::Npm, Change::Install) => &["install", NPM],
            (Self::Npm, Change::Remove) => &["uninstall", NPM],
        };
        parts.iter().flat_map(|part| part.split_whitespace()).chain([name]).collect()
    }

    /// Refuses a removal that would take a protected package with it. Only apt removes dependents,
    /// so it simulates the removal first.
    pub async fn check_removal(self, runner: &Runner, name: &str) -> Result<(), Fault> {
        if self != Self::Apt {
            return Ok(());
        }
        let arguments = [vec!["--simulate"], self.arguments(Change::Remove, name)].concat();
        let plan = runner.query(self.program(), &arguments).await?;
        let removals =
            plan.lines().filter_map(|it| it.strip_prefix("Remv ").or(it.strip_prefix("Purg ")));
        let removed: Vec<_> = removals.filter_map(|rest| rest.split([' ', ':']).next()).collect();
        if let Some(kept) = removed.iter().find(|it| names::is_protected(self, it)) {
            return Err(refused(format!("that would remove {kept} too, which is protected")));
        }
        // This also stops `remove name+`, which to apt means to install it.
        if !removed.contains(&name) {
            return Err(Fault::new(ErrorCode::NotFound, format!("{name} is not installed")));
        }
        Ok(())
    }

    pub async fn installed(self, runner: &Runner) -> Result<Vec<Package>, Fault> {
        let listing = match self {
            Self::Apt => {
                let format = "--showformat=${db:Status-Status} ${Package} ${Version}\n";
                runner.query("dpkg-query", &["--show", format]).await?
            }
            Self::Brew => runner.query("brew", &["list", "--versions"]).await?,
            Self::Choco => runner.query("choco", &["list", "--limit-output"]).await?,
            Self::Winget => {
                let arguments: Vec<_> = ["list"].into_iter().chain(WINGET.split(' ')).collect();
                runner.query("winget", &arguments).await?
            }
            Self::Npm => {
                let arguments = ["ls", "--global", "--json", "--depth=0", "--no-update-notifier"];
                let ran = runner.run("npm", &arguments, QUERY_LIMITS).await?;
                // It fails over one broken package or an empty prefix, and still lists the rest.
                if ran.stdout.starts_with('{') { ran.stdout } else { ran.succeeded()?.stdout }
            }
        };
        Ok(self.parse(&listing))
    }

    fn parse(self, listing: &str) -> Vec<Package> {
        let package = |(name, version): (&str, &str)| Package {
            name: name.into(),
            version: version.into(),
            manager: self,
        };
        let lines = listing.lines();
        match self {
            Self::Apt => {
                let installed = lines.filter_map(|line| line.strip_prefix("installed "));
                installed.filter_map(|line| line.split_once(' ')).map(package).collect()
            }
            Self::Brew => lines.filter_map(|line| line.split_once(' ')).map(package).collect(),
            Self::Choco => lines.filter_map(|line| line.split_once('|')).map(package).collect(),
            Self::Winget => {
                let rows = lines.skip_while(|line| !line.starts_with("---")).skip(1);
                rows.filter_map(winget_row).map(package).collect()
            }
            Self::Npm => {
                let tree: Value = serde_json::from_str(listing).unwrap_or_default();
                let all = tree["dependencies"].as_object().into_iter().flatten();
                all.map(|(name, it)| package((name, it["version"].as_str().unwrap_or_default())))
                    .collect()
            }
        }
    }
}

/// Parses a row's id and version. A title has spaces and characters of any width, so the id is
/// found by its shape, from the right.
fn winget_row(row: &str) -> Option<(&str, &str)> {
    let words: Vec<_> = row.split_whitespace().filter(|it| !matches!(*it, "<" | ">")).collect();
    let is_id = |word: &str| {
        let named = word.split('.').filter(|part| part.contains(char::is_alphabetic));
        word.contains('\\') || named.count() > 1
    };
    words.array_windows().rev().map(|&[id, version]| (id, version)).find(|(id, _)| is_id(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_managers_list_is_read() {
        let winget = "Name  Id  Version Available Source\r\n------\r\n\
            Node.js 2 tools  A.b  1.2  1.3  winget\r\n";
        for (manager, listing) in [
            (Manager::Apt, "config-files gone 1\ninstalled A.b 1.2\n"),
            (Manager::Brew, "A.b 1.2\n"),
            (Manager::Choco, "A.b|1.2\r\n"),
            (Manager::Winget, winget),
            (Manager::Npm, r#"{"dependencies": {"A.b": {"version": "1.2"}}}"#),
        ] {
            let wanted = Package { name: "A.b".into(), version: "1.2".into(), manager };
            assert_eq!(manager.parse(listing), [wanted]);
        }
    }
}
