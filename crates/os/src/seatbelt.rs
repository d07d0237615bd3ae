//! Translates rules to a profile for macOS's `sandbox-exec`. In a profile, the last matching rule
//! wins.

use std::{ffi::OsString, io, path::PathBuf, process::Command};

use super::confine::Rules;

const PROGRAM: &str = "/usr/bin/sandbox-exec";
/// Denies everything that it does not name, including hard links, launchd and other programs'
/// services.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem file-read*)
(allow signal process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(deny file-read-data (regex "^/dev/tty"))
"#;
const NETWORK: &str = r#"(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-inbound network-bind (local ip))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.ocspd")
  (global-name "com.apple.trustd.agent"))
"#;

#[cfg_attr(
    not(target_os = "macos"),
    expect(dead_code, reason = "elsewhere only the profile is tested")
)]
pub fn available() -> Result<&'static str, String> {
    if std::path::Path::new(PROGRAM).exists() {
        Ok("seatbelt")
    } else {
        Err(format!("there is no {PROGRAM}"))
    }
}

/// Wraps a command in `sandbox-exec`. Paths are passed as parameters, so that none can inject a
/// rule.
pub fn apply(command: &Command, rules: &Rules) -> io::Result<Command> {
    let mut wrapper = Command::new(PROGRAM);
    let mut profile = BASE.to_owned();
    let groups: [(&str, &[PathBuf], &str); 3] = [
        ("HIDDEN", &rules.hidden, "deny file-read-data file-read-xattr"),
        ("READABLE", &rules.readable, "allow file-read*"),
        ("WRITABLE", &rules.writable, "allow file-read* file-write* network-bind network-outbound"),
    ];
    for (group, paths, rule) in groups {
        for (index, path) in paths.iter().enumerate() {
            profile += &format!("({rule} (subpath (param \"{group}{index}\")))\n");
            let mut parameter = OsString::from(format!("{group}{index}="));
            parameter.push(path);
            wrapper.arg("-D").arg(parameter);
        }
    }
    profile += "(deny file-link)\n";
    if rules.network {
        profile += NETWORK;
    }
    wrapper.args(["-p", &profile, "--"]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => wrapper.env(name, value),
            None => wrapper.env_remove(name),
        };
    }
    wrapper.current_dir(
        command.get_current_dir().map_or_else(std::env::current_dir, |it| Ok(it.into()))?,
    );
    Ok(wrapper)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_out_of_the_profile_and_exceptions_follow_what_is_hidden() {
        let odd = r#"/w") (allow default) ("#;
        let rules =
            Rules { hidden: vec!["/h".into()], writable: vec![odd.into()], ..Rules::default() };
        let wrapper = apply(Command::new("make").arg("-p").env("A", "1"), &rules).unwrap();
        let args: Vec<_> = wrapper.get_args().map(|arg| arg.to_str().unwrap()).collect();
        let writable = format!("WRITABLE0={odd}");
        let profile = args[5];
        assert_eq!(args, ["-D", "HIDDEN0=/h", "-D", &writable, "-p", profile, "--", "make", "-p"]);
        assert!(profile.find("HIDDEN0").unwrap() < profile.find("WRITABLE0").unwrap());
        assert!(!profile.contains("allow default") && !profile.contains("remote ip"));
        assert_eq!(wrapper.get_envs().count(), 1);
    }
}
