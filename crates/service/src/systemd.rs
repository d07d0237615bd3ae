//! A systemd user unit.

use std::path::Path;

use crate::{
    ServiceError,
    manager::{Action, Definition, Manager, Spec, Step},
};

const TEMPLATE: &str = include_str!("../../../service-templates/ac-agent.service");

pub struct Systemd;

impl Manager for Systemd {
    fn definitions(&self, spec: &Spec) -> Result<Vec<Definition>, ServiceError> {
        let command = spec.command().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        let path = spec.settings.join("systemd").join("user").join(unit(spec));
        Ok(vec![Definition::fill(
            path,
            TEMPLATE,
            &[("profile", &spec.profile), ("command", &command)],
        )])
    }

    fn steps(&self, spec: &Spec, action: Action) -> Vec<Step> {
        let unit = unit(spec);
        let on_unit = |verb| systemctl(&[verb, &unit]);
        match action {
            Action::Check => vec![systemctl(&["show", "--property=Version"])],
            Action::Register => vec![systemctl(&["daemon-reload"]), on_unit("enable")],
            Action::Start => vec![on_unit("start")],
            Action::Stop => vec![on_unit("stop").may_fail(), on_unit("reset-failed").may_fail()],
            Action::Evict => Vec::new(),
            Action::Unregister => vec![on_unit("disable").may_fail()],
            Action::Forget => vec![systemctl(&["daemon-reload"])],
        }
    }

    fn state_query(&self, spec: &Spec) -> Step {
        systemctl(&["is-active", &unit(spec)])
    }

    fn stopped_state(&self) -> &'static str {
        "inactive"
    }

    fn mark(&self, spec: &Spec) -> String {
        quote(&spec.program)
    }

    fn advice(&self, _: &Spec) -> Option<String> {
        // A static build cannot look up the users of a directory service.
        let user = ac_os::service::account().or_else(|_| std::env::var("USER"));
        let user = user.unwrap_or_else(|_| ac_os::service::user_id().to_string());
        let lingers = Path::new("/var/lib/systemd/linger").join(&user).exists();
        let mut advice = Vec::new();
        if !lingers {
            let sudo = if ac_os::host::is_root() { "" } else { "sudo " };
            advice.push(format!(
                "the agent and its jobs end when you log out, and it does not start at boot, \
                 until you run `{sudo}loginctl enable-linger {user}`"
            ));
        }
        if ac_os::host::is_root() {
            advice.push(
                "as root, every job runs as root and the agent's files are in root's home; \
                 install it from a login of the user whose work it is to do"
                    .into(),
            );
        }
        (!advice.is_empty()).then(|| advice.join("; also, "))
    }
}

fn unit(spec: &Spec) -> String {
    format!("{}.service", spec.name)
}

fn systemctl(words: &[&str]) -> Step {
    Step::new(["systemctl", "--user"].iter().chain(words).copied())
}

/// One word of a command line, with neither specifiers nor variables.
fn quote(word: &str) -> String {
    let escaped =
        word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$");
    format!("\"{escaped}\"")
}
