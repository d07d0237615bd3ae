//! Translates rules to a profile for macOS's `sandbox-exec`.
//!
//! Among rules for the same operation, the last that matches wins. A rule for a specific operation
//! beats one for a wildcard, whatever their order. So every rule about paths names the same ones.

use std::{ffi::OsString, io, path::Path, process::Command};

use super::{Access, Rules};

const PROGRAM: &str = "/usr/bin/sandbox-exec";
/// Denies everything that it does not name, including launchd and other programs' services.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read-metadata user-preference-read pseudo-tty system-socket)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs") (sysctl-name-prefix "kern.proc.all"))
(allow ipc-posix-sem ipc-posix-shm*)
(allow file-read-data (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read-data file-write* file-ioctl
  (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd")
  (literal "/dev/dtracehelper")
  (require-all (regex "^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow mach-lookup
  (global-name "com.apple.SecurityServer")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.cfprefsd.agent")
  (global-name "com.apple.cfprefsd.daemon")
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.trustd.agent"))
(allow network-bind network-inbound (local ip "localhost:*"))
"#;
/// A command can control only a terminal that it has open, and can open only its own.
const OWN_TERMINAL: &str = r#"(allow file-read-data file-write* file-ioctl (literal "/dev/tty"))
(allow file-ioctl (regex "^/dev/ttys[0-9]+$"))
"#;
const READ: &str = "file-read-data file-read-xattr file-map-executable";
const WRITE: &str = "file-write* file-link";

#[cfg(target_os = "macos")]
pub fn run(
    helper: &super::Helper,
    super::Confined { rules, command, .. }: &super::Confined,
) -> io::Result<std::process::ExitStatus> {
    let mut wrapper = wrap(command, rules)?;
    if let Some(size) = rules.terminal {
        crate::unix::pty::create_for_parent(&mut wrapper, size)?;
    }
    let mut child = wrapper.spawn().inspect_err(|error| {
        (helper.start_failed)(super::StartError::Sandbox(io::Error::other(error.to_string())));
    })?;
    // The command is in this process's group, and gets each of these itself.
    crate::unix::inherited::ignore_requests_to_stop();
    child.wait()
}

/// Wraps a command in `sandbox-exec`. Paths and patterns are passed as parameters, so that none can
/// inject a rule.
fn wrap(command: &Command, rules: &Rules) -> io::Result<Command> {
    let mut wrapper = Command::new(PROGRAM);
    let mut profile = BASE.to_owned();
    let mut count = 0;
    let mut parameter = |value: &Path| {
        count += 1;
        let mut definition = OsString::from(format!("P{count}="));
        definition.push(value);
        wrapper.arg("-D").arg(definition);
        format!("(param \"P{count}\")")
    };
    for (path, access) in &rules.paths {
        let (read, write, sockets) = match access {
            Access::Read => ("allow", "deny", "deny"),
            Access::Write => ("allow", "allow", "deny"),
            Access::Private(_) => ("allow", "allow", "allow"),
            _ => ("deny", "deny", "deny"),
        };
        let below = format!("(subpath {})", parameter(path));
        profile += &format!("({read} {READ} {below})\n({write} {WRITE} {below})\n");
        profile += &format!("({sockets} network-bind network-outbound {below})\n");
    }
    for pattern in &rules.read_only_patterns {
        profile += &format!("(deny {WRITE} (regex {}))\n", parameter(pattern.as_ref()));
    }
    if rules.terminal.is_some() {
        profile += OWN_TERMINAL;
    }
    for port in &rules.open_ports {
        let port = port.map_or("*".into(), |it| it.to_string());
        profile += &format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
    }
    wrapper.args(["-p", &profile, "--"]).arg(command.get_program()).args(command.get_args());
    wrapper.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapper.current_dir(
        command.get_current_dir().map_or_else(std::env::current_dir, |it| Ok(it.into()))?,
    );
    Ok(wrapper)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::confine::Backend;

    #[test]
    fn paths_stay_out_of_the_profile_and_an_exception_follows_what_it_is_in() {
        let odd = r#"/h/w") (allow default) ("#;
        let mut rules = Rules::new(Backend::Seatbelt, "/t".into());
        rules.paths.extend([(odd.into(), Access::Write), ("/h".into(), Access::Hidden)]);
        let wrapper = wrap(Command::new("make").arg("-p").env("A", "1"), &rules).unwrap();
        let args: Vec<_> = wrapper.get_args().map(|arg| arg.to_str().unwrap()).collect();
        let profile = args[5];
        let writable = format!("P2={odd}");
        assert_eq!(args, ["-D", "P1=/h", "-D", &writable, "-p", profile, "--", "make", "-p"]);
        let position = |rule: &str, name: &str| {
            profile.find(&format!("({rule} {READ} (subpath (param \"{name}\")))")).unwrap()
        };
        assert!(position("deny", "P1") < position("allow", "P2"));
        assert!(!profile.contains("allow default") && !profile.contains("file-read*"));
        assert_eq!(wrapper.get_envs().count(), 1);
    }

    #[test]
    fn only_the_named_loopback_ports_can_be_reached() {
        let peers = |open_ports: &[Option<u16>]| {
            let rules = Rules {
                open_ports: open_ports.into(),
                ..Rules::new(Backend::Seatbelt, "/t".into())
            };
            let wrapper = wrap(&Command::new("make"), &rules).unwrap();
            let profile = wrapper.get_args().nth(1).unwrap().to_str().unwrap();
            assert!(profile.contains("(deny default)") && !profile.contains("network*"));
            profile.lines().filter(|it| it.contains("network-outbound")).collect::<String>()
        };
        let allow = |port| format!("(allow network-outbound (remote ip \"localhost:{port}\"))");
        assert_eq!(peers(&[]), "");
        assert_eq!(peers(&[Some(3128), Some(5432)]), allow("3128") + &allow("5432"));
        assert_eq!(peers(&[None]), allow("*"));
    }

    #[test]
    fn a_hard_link_can_be_made_only_to_what_can_be_written() {
        for (access, rule) in
            [(Access::Read, "deny"), (Access::Hidden, "deny"), (Access::Write, "allow")]
        {
            let mut rules = Rules::new(Backend::Seatbelt, "/t".into());
            rules.paths.insert("/a".into(), access);
            let wrapper = wrap(&Command::new("make"), &rules).unwrap();
            let profile = wrapper.get_args().nth(3).unwrap().to_str().unwrap();
            let links: Vec<_> = profile.lines().filter(|it| it.contains("file-link")).collect();
            assert_eq!(links, [format!("({rule} file-write* file-link (subpath (param \"P1\")))")]);
        }
    }
}
