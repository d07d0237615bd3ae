//! Showing the jobs that `run` has started until they end, and cancelling them on Ctrl-C.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use ac_console_api::PlacedJob;
use ac_os::host::StopSignals;
use ac_terminal::{
    job_summary,
    json_lines::JsonLines,
    note,
    output::{Format, WriteError},
    viewer::Viewer,
};
use anyhow::{Context, Result};
use tokio::sync::watch::channel;
use tokio_util::sync::CancellationToken;

use crate::{
    artifacts,
    client::Client,
    follow,
    follow::Ended,
    keyboard, many_jobs,
    requests::{MachineRequest, RequestOptions},
    stdin,
};

pub struct ForegroundRun {
    pub jobs: Vec<PlacedJob>,
    /// How the jobs were asked for, which holds for what is typed to them too.
    pub request_options: RequestOptions,
    /// Present if the console chose the machines.
    pub dispatch: Option<DispatchReport>,
    /// Whether typed lines are sent to the job.
    pub is_interactive: bool,
    /// Whether this process's input is the job's.
    pub has_stdin: bool,
    pub format: Format,
    pub timestamps: bool,
    /// Where to save the artifacts.
    pub download: Option<PathBuf>,
}

pub struct DispatchReport {
    /// The machines that should have had the job, with the reason why they do not.
    pub skipped: BTreeMap<String, String>,
    pub prints_summary: bool,
}

/// What became of the job on one machine.
struct Outcome {
    machine: String,
    code: u8,
    summary: String,
}

impl ForegroundRun {
    /// Shows each job in turn. Returns the first exit code that is not 0.
    pub async fn run(&self, client: &mut Client) -> Result<ExitCode> {
        let mut stop = StopSignals::listen()?;
        let interrupted = CancellationToken::new();
        let interruptions = async {
            stop.recv().await;
            interrupted.cancel();
            for PlacedJob { id, .. } in &self.jobs {
                note!("cancelling job {id}; interrupt again to stop waiting");
            }
            self.cancel().await?;
            stop.recv().await;
            anyhow::Ok(job_summary::CANCELLED)
        };
        let code = tokio::select! {
            biased;
            code = interruptions => code,
            code = self.show_all(client, &interrupted) => code,
        };
        // As over ssh, `yes | head` must end the `yes`.
        if code.as_ref().is_err_and(|error| error.is::<WriteError>()) {
            self.cancel().await?;
        }
        code.map(Into::into)
    }

    async fn cancel(&self) -> Result<()> {
        let ids: Vec<_> = self.jobs.iter().map(|job| job.id.clone()).collect();
        many_jobs::cancel(&mut Client::later(), &ids)
            .await
            .context("cannot cancel the job")
            .map(drop)
    }

    async fn show_all(&self, client: &mut Client, interrupted: &CancellationToken) -> Result<u8> {
        let mut outcomes = Vec::new();
        for job in &self.jobs {
            outcomes.push(self.show_attempts(client, job.clone(), interrupted).await?);
        }
        if let Some(dispatch) = &self.dispatch {
            for (machine, reason) in &dispatch.skipped {
                outcomes.push(self.without_result(machine, format!("skipped, since it {reason}"))?);
            }
            if dispatch.prints_summary {
                let passed = outcomes.iter().filter(|it| it.code == 0).count();
                note!("succeeded on {passed} of {} machines", outcomes.len());
                for outcome in &outcomes {
                    note!("  {}: {}", outcome.machine, outcome.summary);
                }
            }
        }
        Ok(outcomes.iter().map(|it| it.code).find(|&code| code != 0).unwrap_or(0))
    }

    /// Shows a job and each attempt after it, and saves the last one's artifacts.
    async fn show_attempts(
        &self,
        client: &mut Client,
        mut job: PlacedJob,
        interrupted: &CancellationToken,
    ) -> Result<Outcome> {
        let Ended { view, mut code } = loop {
            match self.show(client, &job, interrupted).await {
                Ok(ended) => {
                    let Some(id) = ended.view.job.retried_by.clone() else { break ended };
                    let is_by_label = self.dispatch.as_ref().is_some_and(|it| !it.prints_summary);
                    job = PlacedJob { id, machine_name: job.machine_name.filter(|_| !is_by_label) };
                }
                Err(error) if error.is::<WriteError>() => return Err(error),
                Err(error) => {
                    note!(
                        "{error:#}; to look again, run `ac-agent console logs {} --follow`",
                        job.id
                    );
                    let machine = job.machine_name.as_deref().unwrap_or_default();
                    return self.without_result(machine, format!("{error:#}"));
                }
            }
        };
        let has_run = view.job.artifacts.is_some();
        if let Some(folder) = self.download.as_ref().filter(|_| has_run)
            && let Err(error) = artifacts::download(client, &view.job.id, folder).await
        {
            note!("{error:#}");
            code = if code == 0 { job_summary::NO_RESULT } else { code };
        }
        let summary = format!("{}, exit {code}", view.job.status);
        Ok(Outcome { machine: view.machine_label().into(), code, summary })
    }

    async fn show(
        &self,
        client: &mut Client,
        job: &PlacedJob,
        interrupted: &CancellationToken,
    ) -> Result<Ended> {
        let id = &job.id;
        let mut machine = job.machine_name.clone();
        if machine.is_none() || self.has_stdin {
            // Its own connection, since it leaves a stream unread.
            machine = follow::until_placed(&mut Client::later(), id).await?.machine_name;
        }
        let name_to_show = machine.as_deref().and_then(|machine| self.name_to_show(machine));
        if let Some(machine) = name_to_show {
            note!("job {id} on {machine}");
        }
        let (waiting, asked) = channel(None);
        let viewer = Viewer::new(self.format, name_to_show).with_timestamps(self.timestamps);
        let request_options = self.request_options.clone();
        let request = MachineRequest { machine: machine.unwrap_or_default(), request_options };
        tokio::select! {
            ended = follow::until_ended(client, id, viewer, self.is_interactive.then_some(waiting)) => ended,
            Some(error) = interrupted.run_until_cancelled(stdin::send(&request, id)), if self.has_stdin && !request.machine.is_empty() => Err(error),
            never = keyboard::forward_input(&request, id, asked), if self.is_interactive => match never {},
        }
    }

    fn without_result(&self, machine: &str, summary: String) -> Result<Outcome> {
        if self.format.json {
            JsonLines::new(self.name_to_show(machine)).no_result(&summary)?;
        }
        Ok(Outcome { machine: machine.into(), code: job_summary::NO_RESULT, summary })
    }

    /// Returns the machine's name if the console chose it. Otherwise the user knows it already.
    fn name_to_show<'a>(&self, machine: &'a str) -> Option<&'a str> {
        self.dispatch.as_ref().map(|_| machine)
    }
}
