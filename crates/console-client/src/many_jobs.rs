//! `console wait` and `console cancel`, which take jobs by their ids or by a filter.

use std::{collections::HashSet, process::ExitCode, time::Duration};

use ac_console_api::{Cancellation, JobView, MachineState};
use ac_protocol::{Id, Timestamp};
use ac_terminal::{job_summary, note, output::Format, reports::print_cancelled};
use anyhow::{Result, bail, ensure};
use clap::{ArgGroup, Args};

use crate::{
    client::Client,
    follow,
    jobs::{self, Filter},
    requests::millis,
};

/// The most jobs that the console lists or cancels at a time.
const PAGE: usize = 1000;
const HOLD_MS: u64 = 20_000;

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["job", "all", "machine", "status", "search", "label"])))]
struct Choice {
    /// The jobs' ids. A job that was retried stands for its last attempt
    #[arg(conflicts_with_all = ["all", "machine", "status", "search", "label"])]
    job: Vec<Id>,
    /// Every job that has not ended
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Args)]
pub struct Wait {
    #[command(flatten)]
    choice: Choice,
    /// A filter also counts the jobs that have ended, if they were started within this time
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Give up after this long, and exit with 125. The jobs go on
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Cancel {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    format: Format,
}

impl Choice {
    /// The jobs that were named, or those that match and have not ended, newest first.
    async fn ids(&self, client: &mut Client) -> Result<Vec<Id>> {
        if !self.job.is_empty() {
            return Ok(self.job.clone());
        }
        let views = self.matching(client, None).await?;
        if views.is_empty() {
            note!("no unfinished job matches");
        }
        Ok(views.into_iter().map(|view| view.job.id).collect())
    }

    /// The jobs that match and were started after some time, or else those that have not ended.
    async fn matching(
        &self,
        client: &mut Client,
        since: Option<Timestamp>,
    ) -> Result<Vec<JobView>> {
        ensure!(!self.filter.has_blank(), "a filter is blank; --all takes every job");
        let mut views: Vec<JobView> = Vec::new();
        loop {
            let before =
                views.last().map(|it| format!("&before={}", it.job.id)).unwrap_or_default();
            let (unfinished, filter) = (since.is_none(), self.filter.query());
            let route = format!("jobs?unfinished={unfinished}&limit={PAGE}&{filter}{before}");
            let mut page: Vec<JobView> = client.get(&route).await?;
            page.retain(|view| since.is_none_or(|since| view.job.created_at >= since));
            let is_last = page.len() < PAGE;
            views.extend(page);
            if is_last {
                return Ok(views);
            }
        }
    }
}

impl Wait {
    /// Exits with the first code that is not 0.
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let ids = self.ids(client).await?;
        let mut ended = Vec::new();
        let wait_for_all = async {
            for id in &ids {
                ended.push(await_end(client, id.clone()).await?);
            }
            anyhow::Ok(())
        };
        match tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), wait_for_all).await {
            Ok(waited) => waited?,
            Err(_) => bail!("job {} has not ended in time, and goes on", ids[ended.len()]),
        }
        self.format.print(&ended, |ended| jobs::list(ended))?;
        let mut codes = ended.iter().map(|view| job_summary::exit_code(&view.job));
        Ok(codes.find(|&code| code != 0).unwrap_or(0).into())
    }

    /// Oldest first. A filter counts ended jobs, or one that fails quickly would go unnoticed.
    async fn ids(&self, client: &mut Client) -> Result<Vec<Id>> {
        let Choice { job: named, all, .. } = &self.choice;
        // A mistyped id is reported now, and not after the others have ended.
        for id in named.iter().skip(1) {
            client.get::<JobView>(&format!("jobs/{id}")).await?;
        }
        if !named.is_empty() {
            return Ok(named.clone());
        }
        let mut views = self.choice.matching(client, None).await?;
        if !all {
            let since = ac_os::now().saturating_sub_unsigned(millis(self.since));
            views.extend(self.choice.matching(client, Some(since)).await?);
            ensure!(!views.is_empty(), "no job matches; --since would count older ones");
        }
        views.sort_by(|a, b| (a.job.created_at, &a.job.id).cmp(&(b.job.created_at, &b.job.id)));
        let mut seen = HashSet::new();
        // The attempt before a job stands for it.
        views.retain(|JobView { job, .. }| {
            seen.insert(job.id.clone()) && job.retry_of.as_ref().is_none_or(|it| !seen.contains(it))
        });
        Ok(views.into_iter().map(|view| view.job.id).collect())
    }
}

impl Cancel {
    /// The newest go first, so that no waiting job takes the slot of one that is cancelled.
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let ids = self.choice.ids(client).await?;
        let views = cancel(client, &ids).await?;
        for view in &views {
            if !view.job.status.is_final() && view.machine_state != Some(MachineState::Online) {
                note!("{} is not connected, and will be told when it is", view.machine_label());
            }
        }
        match (&self.choice.job[..], &views[..]) {
            ([_], [view]) => self.format.print(view, |view| print_cancelled(&view.job)),
            _ => self
                .format
                .print(&views, |all| all.iter().try_for_each(|it| print_cancelled(&it.job))),
        }
    }
}

pub async fn cancel(client: &mut Client, jobs: &[Id]) -> Result<Vec<JobView>> {
    if let [job] = jobs {
        return Ok(vec![client.post(&format!("jobs/{job}/cancel"), &serde_json::json!({})).await?]);
    }
    let mut views = Vec::new();
    for page in jobs.chunks(PAGE) {
        let cancellation = Cancellation { jobs: page.into() };
        views.extend(client.post::<Vec<JobView>>("cancellations", &cancellation).await?);
    }
    Ok(views)
}

/// Waits for a job and the attempts after it, and returns the last.
async fn await_end(client: &mut Client, mut id: Id) -> Result<JobView> {
    let mut reason = None;
    let mut hold = 0;
    loop {
        let route = format!("jobs/{id}?holdMs={hold}");
        let view: JobView = client.with_retries(async |client| client.get(&route).await).await?;
        if view.job.status.is_final() {
            job_summary::print_outcome(&view.job);
            let Some(next) = view.job.retried_by else { return Ok(view) };
            id = next;
            continue;
        }
        let current = follow::wait_reason(&view);
        match &current {
            Some(text) if view.machine_state == Some(MachineState::Revoked) => bail!("{text}"),
            Some(text) if current != reason => note!("job {id}: {text}"),
            _ => {}
        }
        reason = current;
        hold = HOLD_MS;
    }
}
