use std::{process::ExitCode, time::Duration};

use ac_console::types::{NewRequest, RequestState, RequestView};
use ac_protocol::{
    Fault, Id,
    job::{self, JobSpec, Permission},
};
use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Args};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    client::{Client, escape},
    follow, jobs,
};
use crate::{
    cli::{
        output::{self, Closed, Format},
        watch,
    },
    os::{self, host::StopSignals},
};

/// How long `--detach` stays, in order to report a refusal.
const REFUSAL_WAIT: Duration = Duration::from_secs(2);
const HOLD: Duration = Duration::from_secs(20);
/// As a shell reports a program whose reader has left.
const READER_LEFT: u8 = 141;

#[derive(Args)]
struct Target {
    /// Its name or id
    machine: String,
    /// Names the request, so that repeating this command cannot run it twice [default: random]
    #[arg(long)]
    id: Option<Id>,
    /// The plugin on whose behalf to ask [default: console]
    #[arg(long, value_name = "ID")]
    plugin: Option<Id>,
    /// How long to wait for a machine that is offline [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("work").required(true).args(["command", "runtime"])))]
#[command(override_usage = "ac-agent console run [OPTIONS] <MACHINE> -- <PROGRAM> [ARG]...
       ac-agent console run [OPTIONS] <MACHINE> --runtime <NAME> --prompt <TEXT>")]
pub struct Run {
    #[command(flatten)]
    target: Target,
    /// Run in this repository [default: a scratch folder]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Print the job's id and leave it running
    #[arg(long)]
    detach: bool,
    /// End the job after this long, such as 90s [default: the machine's]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    /// read_only, workspace_write or full_access [default: the machine's ceiling]
    #[arg(long, value_name = "P")]
    permission: Option<Permission>,
    /// A coding runtime that the machine offers
    #[arg(long, value_name = "NAME", requires = "prompt")]
    runtime: Option<String>,
    /// The runtime's prompt
    #[arg(long, value_name = "TEXT", requires = "runtime")]
    prompt: Option<String>,
    /// With --detach, print JSON
    #[arg(long, requires = "detach")]
    json: bool,
    /// The program and its arguments. No shell reads them.
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    target: Target,
    /// Such as repos.list
    verb: String,
    /// The verb's input, or - to read it from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    input: String,
    /// The answer is JSON with or without this
    #[arg(long, hide = true)]
    json: bool,
}

impl Run {
    pub async fn run(mut self, client: &mut Client) -> Result<ExitCode> {
        let mut spec = JobSpec::default();
        (spec.command, spec.runtime, spec.prompt) = (self.command, self.runtime, self.prompt);
        (spec.repo, spec.timeout_ms, spec.permission) =
            (self.repo, self.timeout.map(millis), self.permission);
        let view =
            self.target.submit(client, job::START, serde_json::value::to_raw_value(&spec)?).await?;
        if self.detach {
            return self
                .target
                .detach(client, view, Format { json: self.json })
                .await
                .map(|()| ExitCode::SUCCESS);
        }
        let id = view.id;
        let cancel = async || {
            jobs::cancel(&mut Client::connect().await?, &id).await.context("cannot cancel the job")
        };
        let mut stop = StopSignals::listen()?;
        let interruptions = async {
            stop.recv().await;
            note!("cancelling job {id}; interrupt again to stop waiting");
            cancel().await?;
            stop.recv().await;
            anyhow::Ok(watch::CANCELLED)
        };
        let code = tokio::select! {
            ended = follow::until_ended(client, &id) => ended.map(|job| watch::conclude(&job)),
            code = interruptions => code,
        };
        match code {
            Ok(code) => Ok(code.into()),
            // As over ssh, `yes | head` must end the `yes`.
            Err(error) if error.is::<Closed>() => cancel().await.map(|_| READER_LEFT.into()),
            Err(error) => {
                Err(anyhow!("{error:#}; to look again, run `ac-agent console logs {id} --follow`"))
            }
        }
    }
}

/// Calls a verb as the console itself. A refusal is an error.
pub async fn call(
    client: &mut Client,
    machine: &str,
    verb: &str,
    input: &impl Serialize,
) -> Result<Value> {
    let mut target = Target { machine: machine.into(), id: None, plugin: None, wait: None };
    let answer = target.answer(client, verb, serde_json::value::to_raw_value(input)?).await?;
    match Fault::from_body(answer.to_string().as_bytes()) {
        Ok(refusal) => Err(refusal.into()),
        Err(_) => Ok(answer),
    }
}

impl Call {
    pub async fn run(mut self, client: &mut Client) -> Result<ExitCode> {
        let input = if self.input == "-" {
            std::io::read_to_string(std::io::stdin()).context("cannot read stdin")?
        } else {
            self.input
        };
        let input = serde_json::from_str(input.trim_start_matches('\u{feff}'))
            .context("the verb's input is not JSON")?;
        let answer = match self.target.answer(client, &self.verb, input).await {
            Ok(answer) => answer,
            Err(error) => serde_json::from_slice(&error.downcast::<Fault>()?.to_body())?,
        };
        output::json(&answer)?;
        Ok(if answer["ok"] == true { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Target {
    /// The id is chosen here, so that sending the request again is safe.
    async fn submit(
        &mut self,
        client: &mut Client,
        verb: &str,
        body: Box<RawValue>,
    ) -> Result<RequestView> {
        let id = self.id.get_or_insert_with(|| Id::from_random(os::random())).clone();
        let request = NewRequest {
            id: Some(id),
            plugin: self.plugin.clone(),
            verb: verb.into(),
            body: Some(body),
            wait_ms: self.wait.map(millis),
        };
        let path = format!("machines/{}/requests", escape(&self.machine));
        client.persist(async |client| client.post(&path, &request).await).await
    }

    async fn answer(
        &mut self,
        client: &mut Client,
        verb: &str,
        body: Box<RawValue>,
    ) -> Result<Value> {
        let mut view = self.submit(client, verb, body).await?;
        self.say_if_waiting(&view);
        loop {
            if let Some(answer) = view.answer {
                return Ok(serde_json::from_str(answer.get())?);
            }
            view = client.persist(async |client| self.hold(client, &view.id, HOLD).await).await?;
            if view.state == RequestState::Sent {
                note!("{} has not answered request {} yet; waiting", self.machine, view.id);
            }
        }
    }

    async fn detach(
        &self,
        client: &mut Client,
        mut view: RequestView,
        format: Format,
    ) -> Result<()> {
        format.print(&json!({ "id": view.id }), |_| out!("{}", view.id))?;
        self.say_if_waiting(&view);
        if view.state == RequestState::Sent {
            // The job is stored, so a console that fails now changes nothing.
            view = self.hold(client, &view.id, REFUSAL_WAIT).await.unwrap_or(view);
        }
        match view.answer.and_then(|answer| Fault::from_body(answer.get().as_bytes()).ok()) {
            Some(refusal) => Err(refusal.into()),
            None => Ok(()),
        }
    }

    async fn hold(&self, client: &mut Client, id: &Id, hold: Duration) -> Result<RequestView> {
        let plugin = self.plugin.clone().unwrap_or_else(Id::console_plugin);
        client
            .get(&format!(
                "machines/{}/requests/{id}?plugin={plugin}&holdMs={}",
                escape(&self.machine),
                millis(hold)
            ))
            .await
    }

    fn say_if_waiting(&self, view: &RequestView) {
        if let Some(until) = view.wait_until {
            note!("{}", follow::waiting_for(&self.machine, until));
        }
    }
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
