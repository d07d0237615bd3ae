//! A LaunchAgent.

use std::path::PathBuf;

use super::{
    ServiceError,
    manager::{Action, Definition, Manager, Spec, Step, escape_xml},
};
use crate::os;

const TEMPLATE: &str = include_str!("../../service-templates/ac-agent.plist");

pub struct Launchd;

impl Manager for Launchd {
    fn definitions(&self, spec: &Spec) -> Result<Vec<Definition>, ServiceError> {
        let words = spec.command().map(|word| format!("    <string>{}</string>", escape_xml(word)));
        let command = words.collect::<Vec<_>>().join("\n");
        Ok(vec![Definition::fill(
            plist(spec),
            TEMPLATE,
            &[("name", &spec.name), ("command", &command)],
        )])
    }

    fn steps(&self, spec: &Spec, action: Action) -> Vec<Step> {
        let (domain, target, plist) = (domain(), target(spec), plist(spec));
        match action {
            Action::Check => vec![Step::new(["launchctl", "print-disabled", &domain])],
            Action::Register => vec![Step::new(["launchctl", "enable", &target])],
            Action::Start => vec![
                // This fails if it is loaded already, and the next step fails if it is not.
                Step::new(["launchctl", "bootstrap", &domain, &plist.to_string_lossy()]).may_fail(),
                Step::new(["launchctl", "kickstart", &target]),
            ],
            // Merely killing it would have `KeepAlive` bring it back.
            Action::Stop => vec![Step::new(["launchctl", "bootout", &target]).may_fail()],
            Action::Evict | Action::Unregister | Action::Forget => Vec::new(),
        }
    }

    fn state_query(&self, spec: &Spec) -> Step {
        Step::new(["launchctl", "print", &target(spec)])
    }

    fn read_state(&self, printed: &str) -> Option<String> {
        let state = printed.lines().find_map(|line| line.trim().strip_prefix("state = "));
        Some(state.unwrap_or(self.stopped_state()).to_owned())
    }

    fn stopped_state(&self) -> &'static str {
        "unloaded"
    }

    fn stops_in_background(&self) -> bool {
        true
    }

    fn mark(&self, spec: &Spec) -> String {
        format!("<string>{}</string>", escape_xml(&spec.program))
    }

    fn advice(&self, _: &Spec) -> Option<String> {
        Some("a LaunchAgent runs while you are logged in at the desktop, and not before".into())
    }
}

fn plist(spec: &Spec) -> PathBuf {
    spec.home.join("Library").join("LaunchAgents").join(format!("{}.plist", spec.name))
}

fn domain() -> String {
    format!("gui/{}", os::resident::user_id())
}

fn target(spec: &Spec) -> String {
    format!("{}/{}", domain(), spec.name)
}
