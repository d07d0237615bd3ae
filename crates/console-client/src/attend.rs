//! Staying with the jobs that `run` has started, until each has ended or the user has had enough.

use std::{collections::BTreeMap, process::ExitCode};

use ac_os::host::StopSignals;
use ac_protocol::Id;
use ac_terminal::{
    json_lines::JsonLines,
    note,
    output::{Closed, Format},
    viewer::Viewer,
    watch,
};
use anyhow::{Context, Result};
use tokio::sync::watch::channel;

use crate::{client::Client, follow, follow::Ended, jobs, keyboard, requests::Target};

pub struct Attendance {
    pub jobs: Vec<(Id, Target)>,
    /// The console chose the machines.
    pub fleet: Option<Fleet>,
    /// What is typed goes to the job.
    pub is_steered: bool,
    pub format: Format,
}

pub struct Fleet {
    /// The machines that should have had the job, with the reason why they do not.
    pub skipped: BTreeMap<String, String>,
    pub is_summed_up: bool,
}

/// What became of the job on one machine.
struct Outcome {
    machine: String,
    code: u8,
    summary: String,
}

impl Attendance {
    /// Gives the first code that is not 0.
    pub async fn run(&self, client: &mut Client) -> Result<ExitCode> {
        let mut stop = StopSignals::listen()?;
        let interruptions = async {
            stop.recv().await;
            for (id, _) in &self.jobs {
                note!("cancelling job {id}; interrupt again to stop waiting");
            }
            self.cancel().await?;
            stop.recv().await;
            anyhow::Ok(watch::CANCELLED)
        };
        let code = tokio::select! {
            code = self.show_all(client) => code,
            code = interruptions => code,
        };
        // As over ssh, `yes | head` must end the `yes`.
        if code.as_ref().is_err_and(|error| error.is::<Closed>()) {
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
        for (id, target) in &self.jobs {
            outcomes.push(self.show(client, id, target).await?);
        }
        if let Some(fleet) = &self.fleet {
            for (machine, reason) in &fleet.skipped {
                outcomes.push(self.without_result(machine, format!("skipped, since it {reason}"))?);
            }
            if fleet.is_summed_up {
                let passed = outcomes.iter().filter(|it| it.code == 0).count();
                note!("succeeded on {passed} of {} machines", outcomes.len());
                outcomes.iter().for_each(|it| note!("  {}: {}", it.machine, it.summary));
            }
        }
        Ok(outcomes.iter().map(|it| it.code).find(|&code| code != 0).unwrap_or(0))
    }

    async fn show(&self, client: &mut Client, id: &Id, target: &Target) -> Result<Outcome> {
        let named = self.named(&target.machine);
        named.inspect(|machine| note!("job {id} on {machine}"));
        let (waiting, asked) = channel(None);
        let viewer = Viewer::new(self.format, named);
        let ended = tokio::select! {
            ended = follow::until_ended(client, id, viewer, self.is_steered.then_some(waiting)) => ended,
            never = keyboard::steer(target, id, asked), if self.is_steered => match never {},
        };
        match ended {
            Ok(Ended { job, code }) => {
                let summary = format!("{}, exit {code}", job.status);
                Ok(Outcome { machine: target.machine.clone(), code, summary })
            }
            Err(error) if error.is::<Closed>() => Err(error),
            Err(error) => {
                note!("{error:#}; to look again, run `ac-agent console logs {id} --follow`");
                self.without_result(&target.machine, format!("{error:#}"))
            }
        }
    }

    fn without_result(&self, machine: &str, summary: String) -> Result<Outcome> {
        if self.format.json {
            JsonLines::new(self.named(machine)).no_result(&summary)?;
        }
        Ok(Outcome { machine: machine.into(), code: watch::NO_RESULT, summary })
    }

    /// The user knows the machine already, unless the console chose it.
    fn named<'a>(&self, machine: &'a str) -> Option<&'a str> {
        self.fleet.as_ref().map(|_| machine)
    }
}
