//! Draining and upgrading a machine from its console.

use std::time::Duration;

use ac_console::types::{JobView, Machine};
use ac_protocol::upgrade::{self, UpgradeSpec};
use anyhow::{Result, ensure};
use clap::Args;
use serde_json::json;
use tokio::time::sleep;

use super::{
    client::{Client, escape},
    requests,
};
use crate::cli::{output::Format, upgrade::conclude};

const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Drain {
    machine: String,
    /// Return only when this console's jobs there have ended
    #[arg(long)]
    wait: bool,
    /// Take jobs again
    #[arg(long, conflicts_with = "wait")]
    undo: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Upgrade {
    machine: String,
    /// An exact version, such as 3.1.0
    #[arg(value_name = "VERSION")]
    to: String,
    /// Return once the machine has begun
    #[arg(long)]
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
        let path = format!("jobs?limit=1000&machine={}", escape(&machine));
        let is_open = |view: &JobView| !view.job.status.is_final();
        while wait
            && client
                .persist(async |client| client.get::<Vec<_>>(&path).await)
                .await?
                .iter()
                .any(is_open)
        {
            sleep(POLL).await;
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

impl Upgrade {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let mut answer =
            requests::call(client, &self.machine, upgrade::START, &UpgradeSpec::new(self.to))
                .await?;
        let mut now: upgrade::Upgrade = serde_json::from_value(answer["upgrade"].take())?;
        let path = format!("machines/{}", escape(&self.machine));
        while !self.detach && conclude(&now)?.is_none() {
            now = loop {
                sleep(POLL).await;
                let machine: Machine =
                    client.persist(async |client| client.get(&path).await).await?;
                ensure!(!machine.revoked, "{} was revoked meanwhile", machine.name);
                match machine.profile.offer.upgrade {
                    Some(told) if told.started_at >= now.started_at && *told != now => break *told,
                    _ => {}
                }
            };
        }
        let verb = if self.detach { "is being" } else { "was" };
        self.format.print(&now, |now| {
            out!("{} {verb} upgraded from {} to {}.", self.machine, now.from, now.to)
        })
    }
}
