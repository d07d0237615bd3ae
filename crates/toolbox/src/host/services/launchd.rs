//! The services of launchd: the system's for root, and otherwise those of the user's login.

use ac_protocol::Fault;

use super::{Action, CHANGE_LIMITS, Service, UnitName};
use crate::host::{refused, runner::Runner};

pub async fn act(runner: &Runner, label: &UnitName, action: Action) -> Result<Service, Fault> {
    let (scope, target) = if ac_os::host::is_root() {
        ("system", format!("system/{label}"))
    } else {
        ("user", format!("gui/{}/{label}", runner.query("id", &["-u"]).await?.trim()))
    };
    let status = async || {
        let printed = runner.query("launchctl", &["print", &target]).await?;
        Ok::<_, Fault>(Service { unit: label.to_string(), scope, ..parse(&printed) })
    };
    let before = status().await?;
    let words: &[&str] = match action {
        Action::Status => return Ok(before),
        _ if before.pid == Some(std::process::id()) => {
            return Err(refused(format!("{label} is protected: it is the agent")));
        }
        Action::Stop if before.pid.is_none() => return Ok(before),
        Action::Start => &["kickstart"],
        Action::Restart => &["kickstart", "-k"],
        Action::Stop => &["kill", "SIGTERM"],
        Action::Reload => &["kill", "SIGHUP"],
    };
    runner.run("launchctl", &[words, &[&target]].concat(), CHANGE_LIMITS).await?.succeeded()?;
    status().await
}

/// The service's own properties are one tab deep.
fn parse(printed: &str) -> Service {
    let value = |name: &str| {
        let start = format!("\t{name} = ");
        printed.lines().find_map(|line| line.strip_prefix(&start)).map(String::from)
    };
    Service {
        state: value("state").unwrap_or_default(),
        description: value("program"),
        pid: value("pid").and_then(|pid| pid.parse().ok()),
        ..Service::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_state_is_not_the_services() {
        let service =
            parse("a = {\n\tb = {\n\t\tstate = active\n\t}\n\tstate = running\n\tpid = 7\n}");
        assert_eq!((service.state.as_str(), service.pid), ("running", Some(7)));
    }
}
