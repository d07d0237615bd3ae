//! Validates package names, and lists the protected packages.

use std::sync::LazyLock;

use ac_protocol::Fault;
use ac_verb::invalid;
use regex::bytes::Regex;

use super::manager::Manager;
use crate::host::{refused, text::pattern};

/// The longest name that npm accepts.
const MAX_NAME_BYTES: usize = 214;
const PROTECTED: &str = "ac-agent appinstaller apt ca-certificates chocolatey dbus dpkg libc6 node \
    nodejs npm remote-access-mcp ssh sudo";
/// These, and the packages that continue their names after a `-`.
const PROTECTED_FAMILIES: [&str; 3] = ["nginx", "openssh", "systemd"];

/// Refuses a name that its manager would read as an option, a file, a URL, a pattern or a command.
pub fn check(manager: Manager, name: &str) -> Result<(), Fault> {
    static PLAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[a-z0-9][\w.+-]*$"));
    static VERSIONED: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(@[a-z0-9][\w.-]*/)?[a-z0-9][\w.+-]*(@[a-z0-9][\w.+-]*)?$"));
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\.(config|d?deb|changes|dsc|gz|json|nupkg|nuspec|rb|tar|tgz)$"));
    let bytes = name.as_bytes();
    let is_name = match manager {
        Manager::Npm => VERSIONED.is_match(bytes),
        Manager::Brew => VERSIONED.is_match(bytes) && !name.contains('/'),
        Manager::Choco => PLAIN.is_match(bytes) && !name.eq_ignore_ascii_case("all"),
        Manager::Apt | Manager::Winget => PLAIN.is_match(bytes),
    };
    // To apt, `install name-` means to remove it.
    if is_name && !name.ends_with('-') && !FILE.is_match(bytes) && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(invalid("`name` must be one package's name, and no option, path, URL or pattern"))
}

pub fn check_removable(manager: Manager, name: &str) -> Result<(), Fault> {
    if is_protected(manager, name) {
        return Err(refused(format!("{name} is protected: the machine or the agent may need it")));
    }
    Ok(())
}

pub fn is_protected(manager: Manager, name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_listed = |part: &str| {
        PROTECTED.split_whitespace().any(|it| it == part)
            || part.split('-').take(1).any(|family| PROTECTED_FAMILIES.contains(&family))
    };
    match manager {
        // Such as `OpenJS.NodeJS.LTS` and `nodejs-lts`.
        Manager::Winget | Manager::Choco => {
            name.split('.').any(|part| is_listed(part.trim_end_matches("-lts")))
        }
        // A version or an architecture may follow.
        Manager::Apt | Manager::Brew | Manager::Npm => {
            name.split(['@', ':']).take(1).any(is_listed)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Manager::*, *};

    #[test]
    fn only_a_name_passes() {
        for (manager, name) in
            [(Apt, "g++"), (Npm, "@a/b@1.2.3"), (Brew, "python@3.12"), (Winget, "Git.Git")]
        {
            assert_eq!(check(manager, name), Ok(()));
        }
        let bad = "|-y|--prefix=/|./a|/a|a/b|a.deb|a.tgz|a@..|a@b.tgz|a@npm:b|https://a/b|a-|a b|a*|\
            ~i|a\n|a&b|%a%";
        for manager in [Apt, Brew, Choco, Npm, Winget] {
            for name in bad.split('|') {
                assert!(check(manager, name).is_err(), "{name:?}");
            }
        }
        assert!(check(Choco, "ALL").is_err());
    }

    #[test]
    fn a_protected_package_is_known_under_each_manager() {
        assert!(is_protected(Apt, "openssh-server:amd64") && is_protected(Brew, "node@22"));
        assert!(is_protected(Npm, "npm@latest") && is_protected(Winget, "OpenJS.NodeJS.LTS"));
        assert!(is_protected(Choco, "nodejs-lts") && is_protected(Choco, "nodejs.install"));
        assert!(!is_protected(Npm, "node-gyp") && !is_protected(Npm, "@types/node"));
    }
}
