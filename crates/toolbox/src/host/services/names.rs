//! Validates service names, and lists the protected services.

use std::{fmt, ops::Deref};

use ac_protocol::Fault;
use ac_verb::invalid;

use crate::host::refused;

/// The longest name that systemd accepts.
const MAX_NAME_BYTES: usize = 255;
/// The kinds of unit that can be changed. The others hold mounts, devices and whole logins.
const KINDS: [&str; 5] = ["path", "service", "socket", "target", "timer"];
const OTHER_KINDS: [&str; 6] = ["automount", "device", "mount", "scope", "slice", "swap"];
/// The services that keep the machine reachable. A name that continues one after `-` or `.` counts
/// too.
const FAMILIES: &str = "ac-agent ac-console com.apple com.openssh dbus networkmanager openssh \
    remote-access-mcp ssh sshd systemd";
const UNIX: &str = "connman dhcpcd dropbear getty iwd network networkd networking polkit \
    serial-getty tailscaled user user-runtime-dir wpa_supplicant";
const WINDOWS: &str = "bfe dcomlaunch dhcp dnscache eventlog lanmanserver lanmanworkstation lsm \
    mpssvc netlogon nsi rpceptmapper rpcss samss schedule termservice windefend winmgmt winrm";
/// The targets that all services depend on.
const BASE_TARGETS: &str = "basic default graphical local-fs multi-user network-online paths \
    remote-fs sockets sysinit timers";
/// Starting one of these ends or suspends the machine, or its user's manager.
const HALTING: &str = "ctrl-alt-del emergency exit factory-reset final halt hibernate hybrid-sleep \
    initrd-switch-root kexec poweroff reboot rescue runlevel0 runlevel1 runlevel6 shutdown sleep \
    soft-reboot suspend suspend-then-hibernate system-update umount";

/// A name that no program can read as an option, a pattern or a path, and that holds no quote.
pub struct UnitName(String);

impl UnitName {
    pub fn new(name: &str) -> Result<Self, Fault> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "@._-".contains(c));
        if is_plain && name.len() <= MAX_NAME_BYTES {
            return Ok(Self(name.into()));
        }
        Err(invalid("a unit's name has only letters, digits and `@._-`, and starts with no sign"))
    }
}

pub fn check_unprotected(name: &str) -> Result<(), Fault> {
    if name.rsplit_once('.').is_some_and(|(_, kind)| OTHER_KINDS.contains(&kind)) {
        Err(refused(format!("{name} is protected: only these change: {}", KINDS.join(", "))))
    } else if is_protected(name) {
        Err(refused(format!("{name} is protected: the machine or the agent depends on it")))
    } else {
        Ok(())
    }
}

pub fn is_protected(name: &str) -> bool {
    let stem = stem(name);
    let mut rests = FAMILIES.split_whitespace().filter_map(|family| stem.strip_prefix(family));
    rests.any(|rest| rest.is_empty() || rest.starts_with(['-', '.']))
        || [UNIX, WINDOWS, BASE_TARGETS, HALTING].iter().any(|list| lists(list, &stem))
}

pub fn is_halting(name: &str) -> bool {
    let stem = stem(name);
    lists(HALTING, stem.strip_prefix("systemd-").unwrap_or(&stem))
}

/// Returns a name in lower case, without its unit type and instance.
fn stem(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let bare = name.rsplit_once('.').filter(|(_, kind)| KINDS.contains(kind));
    bare.map_or(name.as_str(), |(bare, _)| bare).split('@').take(1).collect()
}

fn lists(list: &str, stem: &str) -> bool {
    list.split_whitespace().any(|it| it == stem)
}

impl Deref for UnitName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protected_unit_is_known_in_each_of_its_spellings() {
        let protected = "ssh ssh.socket sshd@1.service systemd-networkd.service dbus-broker \
            NetworkManager ac-agent ac-agent-work.service user@1000.service WinDefend \
            com.openssh.sshd reboot.target poweroff multi-user.target user-1000.slice home.mount";
        for name in protected.split_whitespace() {
            assert!(check_unprotected(name).is_err(), "{name}");
        }
        for name in ["nginx", "sshguard.service", "user-api", "app@ssh.service", "app.target"] {
            assert_eq!(check_unprotected(name), Ok(()));
        }
    }
}
