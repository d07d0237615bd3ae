//! A systemd user unit.

use std::path::Path;

use crate::{
    ServiceError,
    manager::{Action, Definition, ManagerCommand, ServiceManager, ServiceSpec},
};

const TEMPLATE: &str = include_str!("../../../service-templates/ac-agent.service");

pub struct Systemd;

impl ServiceManager for Systemd {
    fn definitions(&self, spec: &ServiceSpec) -> Result<Vec<Definition>, ServiceError> {
        let command = spec.command().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        let path = spec.settings.join("systemd").join("user").join(unit(spec));
        Ok(vec![Definition::fill(
            path,
            TEMPLATE,
            &[("profile", &spec.profile), ("command", &command)],
        )])
    }

    fn commands(&self, spec: &ServiceSpec, action: Action) -> Vec<ManagerCommand> {
        let unit = unit(spec);
        let on_unit = |verb| systemctl(&[verb, &unit]);
        match action {
            Action::Check => vec![systemctl(&["show", "--property=Version"])],
            Action::Register => vec![systemctl(&["daemon-reload"]), on_unit("enable")],
            Action::Start => vec![on_unit("start")],
            Action::Stop => vec![on_unit("stop").may_fail(), on_unit("reset-failed").may_fail()],
            Action::KillLeftovers => Vec::new(),
            Action::Unregister => vec![on_unit("disable").may_fail()],
            Action::Reload => vec![systemctl(&["daemon-reload"])],
        }
    }

    fn state_query(&self, spec: &ServiceSpec) -> ManagerCommand {
        systemctl(&["is-active", &unit(spec)])
    }

    fn stopped_state(&self) -> &'static str {
        "inactive"
    }

    fn marker(&self, spec: &ServiceSpec) -> String {
        quote(&spec.program)
    }

    fn advice(&self, _: &ServiceSpec) -> Option<String> {
        // A static build cannot look up the users of a directory service.
        let user = ac_os::service::account().or_else(|_| std::env::var("USER"));
        let user = user.unwrap_or_else(|_| ac_os::service::user_id().to_string());
        let lingers = Path::new("/var/lib/systemd/linger").join(&user).exists();
        let mut advice = Vec::new();
        if !lingers {
            let sudo = if ac_os::host::is_root() { "" } else { "sudo " };
            advice.push(format!(
                "the service and all that it runs end when you log out, and it does not start at boot, \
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

fn unit(spec: &ServiceSpec) -> String {
    format!("{}.service", spec.name)
}

fn systemctl(words: &[&str]) -> ManagerCommand {
    ManagerCommand::new(["systemctl", "--user"].iter().chain(words).copied())
}

/// Quotes one word of a command line, escaping systemd's specifiers and variables.
fn quote(word: &str) -> String {
    let escaped =
        word.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%").replace('$', "$$");
    format!("\"{escaped}\"")
}
