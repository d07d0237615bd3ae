//! Showing the jobs that `run` has started until they end, and cancelling them on Ctrl-C.

use std::{collections::BTreeMap, process::ExitCode};

use ac_os::host::StopSignals;
use ac_protocol::Id;
use ac_terminal::{
    job_summary,
    json_lines::JsonLines,
    note,
    output::{Format, WriteError},
    viewer::Viewer,
};
use anyhow::{Context, Result};
use tokio::sync::watch::channel;

use crate::{client::Client, follow, follow::Ended, jobs, keyboard, requests::MachineRequest};

pub struct ForegroundRun {
    pub jobs: Vec<(Id, MachineRequest)>,
    /// Present if the console chose the machines.
    pub dispatch: Option<DispatchReport>,
    /// Whether typed lines are sent to the job.
    pub is_interactive: bool,
    pub format: Format,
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
        let interruptions = async {
            stop.recv().await;
            for (id, _) in &self.jobs {
                note!("cancelling job {id}; interrupt again to stop waiting");
            }
            self.cancel().await?;
            stop.recv().await;
            anyhow::Ok(job_summary::CANCELLED)
        };
        let code = tokio::select! {
            code = self.show_all(client) => code,
            code = interruptions => code,
        };
        // As over ssh, `yes | head` must end the `yes`.
        if code.as_ref().is_err_and(|error| error.is::<WriteError>()) {
            self.cancel().await?;
        }
        code.map(Into::into)
    }

    async fn cancel(&self) -> Result<()> {
        let mut client = Client::connect().await?;
        for (id, _) in &self.jobs {
            jobs::cancel(&mut client, id).await.context("cannot cancel the job")?;
        }
        Ok(())
    }

    async fn show_all(&self, client: &mut Client) -> Result<u8> {
        let mut outcomes = Vec::new();
        for (id, request) in &self.jobs {
            outcomes.push(self.show(client, id, request).await?);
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

    async fn show(
        &self,
        client: &mut Client,
        id: &Id,
        request: &MachineRequest,
    ) -> Result<Outcome> {
        let name_to_show = self.name_to_show(&request.machine);
        if let Some(machine) = name_to_show {
            note!("job {id} on {machine}");
        }
        let (waiting, asked) = channel(None);
        let viewer = Viewer::new(self.format, name_to_show);
        let ended = tokio::select! {
            ended = follow::until_ended(client, id, viewer, self.is_interactive.then_some(waiting)) => ended,
            never = keyboard::forward_input(request, id, asked), if self.is_interactive => match never {},
        };
        match ended {
            Ok(Ended { job, code }) => {
                let summary = format!("{}, exit {code}", job.status);
                Ok(Outcome { machine: request.machine.clone(), code, summary })
            }
            Err(error) if error.is::<WriteError>() => Err(error),
            Err(error) => {
                note!("{error:#}; to look again, run `ac-agent console logs {id} --follow`");
                self.without_result(&request.machine, format!("{error:#}"))
            }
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
