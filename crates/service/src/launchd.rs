//! A LaunchAgent, in the user's desktop session if there is one, and otherwise in the background one.
//!
//! The plist allows only one of the two, or a later login at the desktop would load a second daemon.
//! It is changed only while it is unloaded, so it also says which domain the service is in.

use std::{fs, path::PathBuf};

use futures_util::{FutureExt, future::BoxFuture};

use crate::{
    ServiceError,
    manager::{Action, Definition, ManagerCommand, ServiceManager, ServiceSpec, escape_xml},
};

const TEMPLATE: &str = include_str!("../../../service-templates/ac-agent.plist");
/// A plist without this is for the desktop session.
const BACKGROUND_ONLY: &str =
    "  <key>LimitLoadToSessionType</key>\n  <string>Background</string>\n";

pub struct Launchd;

impl ServiceManager for Launchd {
    fn definitions(&self, spec: &ServiceSpec) -> Result<Vec<Definition>, ServiceError> {
        let words = spec.command().map(|word| format!("    <string>{}</string>", escape_xml(word)));
        let command = words.collect::<Vec<_>>().join("\n");
        Ok(vec![Definition::fill(
            plist(spec),
            TEMPLATE,
            &[("name", &spec.name), ("command", &command)],
        )])
    }

    /// The desktop session is preferred, because only there can jobs use the Keychain.
    fn choose_session<'a>(
        &'a self,
        spec: &'a ServiceSpec,
    ) -> BoxFuture<'a, Result<(), ServiceError>> {
        let choose = async {
            if self.state_query(spec).run().await.is_ok() {
                return Ok(());
            }
            let desktop =
                ManagerCommand::new(["launchctl", "print", &desktop_domain()]).run().await;
            let path = plist(spec);
            let written = fs::read_to_string(&path).map_err(ServiceError::io("read", &path))?;
            let mut text = written.replace(BACKGROUND_ONLY, "");
            if let (Err(_), Some(end)) = (desktop, text.rfind("</dict>")) {
                text.insert_str(end, BACKGROUND_ONLY);
            }
            if text == written { Ok(()) } else { Definition { path, text, utf16: false }.write() }
        };
        choose.boxed()
    }

    fn commands(&self, spec: &ServiceSpec, action: Action) -> Vec<ManagerCommand> {
        let domain = domain(spec);
        let target = target(spec);
        let plist = plist(spec);
        match action {
            Action::Check => {
                vec![ManagerCommand::new(["launchctl", "print-disabled", &background_domain()])]
            }
            Action::Register => vec![ManagerCommand::new(["launchctl", "enable", &target])],
            Action::Start => vec![
                // This fails if it is loaded already, and the next step fails if it is not.
                ManagerCommand::new(["launchctl", "bootstrap", &domain, &plist.to_string_lossy()])
                    .may_fail(),
                ManagerCommand::new(["launchctl", "kickstart", &target]),
            ],
            // Merely killing it would make `KeepAlive` restart it.
            Action::Stop => vec![ManagerCommand::new(["launchctl", "bootout", &target]).may_fail()],
            Action::KillLeftovers | Action::Unregister | Action::Reload => Vec::new(),
        }
    }

    fn state_query(&self, spec: &ServiceSpec) -> ManagerCommand {
        ManagerCommand::new(["launchctl", "print", &target(spec)])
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

    fn marker(&self, spec: &ServiceSpec) -> String {
        format!("<string>{}</string>", escape_xml(&spec.program))
    }

    fn advice(&self, spec: &ServiceSpec) -> Option<String> {
        let advice = if is_in_background(spec) {
            "nobody was logged in at the desktop, so the agent runs in your background session, \
             where jobs cannot use the Keychain; after a reboot, log in and run `ac-agent start`"
        } else {
            "a LaunchAgent runs while you are logged in at the desktop, and not before"
        };
        Some(advice.into())
    }
}

fn plist(spec: &ServiceSpec) -> PathBuf {
    spec.home.join("Library").join("LaunchAgents").join(format!("{}.plist", spec.name))
}

fn is_in_background(spec: &ServiceSpec) -> bool {
    fs::read_to_string(plist(spec)).is_ok_and(|text| text.contains(BACKGROUND_ONLY))
}

fn target(spec: &ServiceSpec) -> String {
    format!("{}/{}", domain(spec), spec.name)
}

fn domain(spec: &ServiceSpec) -> String {
    if is_in_background(spec) { background_domain() } else { desktop_domain() }
}

/// Exists only while the user is logged in at the desktop.
fn desktop_domain() -> String {
    format!("gui/{}", ac_os::service::user_id())
}

/// Exists after any login, over ssh too.
fn background_domain() -> String {
    format!("user/{}", ac_os::service::user_id())
}
