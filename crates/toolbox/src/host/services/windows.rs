//! Windows services, through PowerShell, which waits for a change and does not translate states.

use ac_protocol::{ErrorCode, Fault};

use super::{Action, CHANGE_LIMITS, Service, UnitName, names};
use crate::host::runner::{QUERY_LIMITS, Runner};

pub async fn act(runner: &Runner, name: &UnitName, action: Action) -> Result<Service, Fault> {
    let before = status(runner, name).await?;
    // Without `-Force`, these refuse a service that a running one depends on.
    let cmdlet = match action {
        Action::Status => return Ok(before),
        Action::Start => "Start-Service",
        Action::Stop => "Stop-Service",
        Action::Restart => "Restart-Service",
        Action::Reload => {
            let message = "a Windows service cannot be reloaded; restart it";
            return Err(Fault::new(ErrorCode::Unsupported, message));
        }
    };
    // A service answers to its display name too.
    names::check_unprotected(&before.unit)?;
    runner.powershell(&format!("{cmdlet} -Name '{name}'"), CHANGE_LIMITS).await?;
    status(runner, name).await
}

async fn status(runner: &Runner, name: &UnitName) -> Result<Service, Fault> {
    let script = format!(
        "$it = Get-Service -Name '{name}'; \
         $it.ServiceName, $it.Status, $it.StartType, $it.DisplayName -join [char]10"
    );
    let printed = runner.powershell(&script, QUERY_LIMITS).await?;
    let mut lines = printed.lines().map(String::from);
    Ok(Service {
        unit: lines.next().unwrap_or_default(),
        scope: "system",
        state: lines.next().unwrap_or_default().to_lowercase(),
        startup: lines.next().map(|it| it.to_lowercase()),
        description: lines.next(),
        ..Service::default()
    })
}
