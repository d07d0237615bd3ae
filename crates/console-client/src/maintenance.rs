//! Draining and upgrading a machine from its console.

use std::time::Duration;

use ac_config::parse_version;
use ac_console_api::{JobView, Machine};
use ac_protocol::{
    job::Status,
    upgrade::{self, UpgradeSpec},
};
use ac_terminal::{note, out, output, output::Format, reports::report_upgrade};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    client::{Client, escape},
    machines, requests,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Args)]
pub struct Drain {
    /// The machine's name or id
    machine: String,
    /// Wait until this console's jobs on the machine have ended
    #[arg(long)]
    wait: bool,
    /// Let the machine accept jobs again
    #[arg(long, conflicts_with = "wait")]
    undo: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub struct Upgrade {
    /// The machine's name or id
    #[arg(required_unless_present = "label", conflicts_with = "label")]
    machine: Option<String>,
    /// The exact version to install, such as 3.1.0
    #[arg(value_name = "VERSION")]
    to: String,
    /// Upgrade the online machines with this label, one at a time, and stop at the first failure
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// List the machines that would be upgraded, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return as soon as the upgrade has started
    #[arg(long, conflicts_with = "label")]
    detach: bool,
    #[command(flatten)]
    format: Format,
}

impl Drain {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let Self { machine, wait, undo, format } = self;
        let answer =
            requests::call(client, &machine, "machine.drain", &json!({ "undo": undo })).await?;
        ensure!(
            !undo || answer["draining"] == false,
            "the owner of {machine} has drained it, and only they can undo that"
        );
        while wait && has_open_job(client, &machine).await? {
            sleep(POLL_INTERVAL).await;
        }
        let held =
            jobs_of(client, &machine, Status::Pending).await?.iter().filter(|job| job.held).count();
        if held > 0 && !undo {
            note!("{held} jobs wait in the console until the drain is undone");
        }
        format.print(&json!({ "draining": !undo }), |_| match (undo, wait) {
            (true, _) => out!("{machine} takes jobs again."),
            (_, true) => out!("{machine} is drained."),
            _ => out!(
                "{machine} is draining: {} running and {} queued.",
                answer["running"],
                answer["queued"]
            ),
        })
    }
}

/// Whether the machine has an unfinished job. Queries the statuses in the order that a job passes
/// through them, so that a job which advances between two queries is not missed. A turn that awaits a
/// limit's reset does not count, as on the machine.
async fn has_open_job(client: &mut Client, machine: &str) -> Result<bool> {
    for status in [Status::Pending, Status::Queued, Status::Running] {
        if jobs_of(client, machine, status)
            .await?
            .iter()
            .any(|it| !it.held && !it.job.awaits_reset())
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The newest thousand.
async fn jobs_of(client: &mut Client, machine: &str, status: Status) -> Result<Vec<JobView>> {
    let path = format!("jobs?limit=1000&status={status}&machine={}", escape(machine));
    client.with_retries(async |client| client.get(&path).await).await
}

/// What became of one machine of a rolling upgrade.
#[derive(Serialize)]
struct Step {
    machine: String,
    from: String,
    outcome: &'static str,
}

impl Upgrade {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        // The console ignores a blank label, so it would match every machine.
        ensure!(self.label.iter().all(|label| !label.trim().is_empty()), "a label is blank");
        let machines = match &self.machine {
            Some(machine) if !self.dry_run => {
                let progress = self.upgrade(client, machine).await?;
                let verb = if self.detach { "is being" } else { "was" };
                return self.format.print(&progress, |progress| {
                    out!("{machine} {verb} upgraded from {} to {}.", progress.from, progress.to)
                });
            }
            Some(machine) => vec![client.get(&format!("machines/{}", escape(machine))).await?],
            None => machines::with_labels(client, &self.label).await?,
        };
        ensure!(
            machines.iter().any(|it| !it.revoked),
            "no machine has those labels; `ac-agent console machines` lists them"
        );
        let wanted = parse_version(&self.to)?;
        let mut steps = Vec::new();
        let mut failure = None;
        for Machine { id, name, online, profile, .. } in
            machines.into_iter().filter(|it| !it.revoked)
        {
            let outcome = if parse_version(&profile.version).is_ok_and(|it| it == wanted) {
                "current"
            } else if !online {
                "offline"
            } else if failure.is_some() {
                "not tried"
            } else if self.dry_run {
                if profile.offer.forbidden.iter().any(|it| it == "agent.update") {
                    note!("the policy of {name} forbids agent.update");
                    "would refuse"
                } else {
                    "would upgrade"
                }
            } else {
                note!("upgrading {name}");
                failure = self
                    .upgrade(client, id.as_str())
                    .await
                    .with_context(|| format!("stopped at {name}"))
                    .err();
                if failure.is_some() { "failed" } else { "upgraded" }
            };
            steps.push(Step { machine: name, from: profile.version, outcome });
        }
        let row = |step: &Step| [step.machine.clone(), step.from.clone(), step.outcome.into()];
        self.format.print(&steps, |steps| {
            output::table_with_headings(["MACHINE", "FROM", "OUTCOME"], steps.iter().map(row))
        })?;
        failure.map_or(Ok(()), Err)?;
        ensure!(
            self.dry_run || steps.iter().all(|step| step.outcome != "offline"),
            "the machines that are offline were not upgraded; run this again when they are back"
        );
        Ok(())
    }

    async fn upgrade(&self, client: &mut Client, machine: &str) -> Result<upgrade::Upgrade> {
        let mut answer =
            requests::call(client, machine, upgrade::START, &UpgradeSpec::new(self.to.clone()))
                .await?;
        let mut progress: upgrade::Upgrade = serde_json::from_value(answer["upgrade"].take())?;
        let path = format!("machines/{}", escape(machine));
        let deadline = Instant::now() + UPGRADE_TIMEOUT;
        while !self.detach && report_upgrade(&progress)?.is_none() {
            progress = loop {
                sleep(POLL_INTERVAL).await;
                let machine: Machine =
                    client.with_retries(async |client| client.get(&path).await).await?;
                ensure!(!machine.revoked, "{} was revoked meanwhile", machine.name);
                ensure!(
                    Instant::now() < deadline,
                    "{} has not finished its upgrade within half an hour",
                    machine.name
                );
                match machine.profile.offer.upgrade {
                    Some(reported)
                        if reported.started_at >= progress.started_at && *reported != progress =>
                    {
                        break *reported;
                    }
                    _ => {}
                }
            };
        }
        Ok(progress)
    }
}
