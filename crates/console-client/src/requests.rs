//! Sending a verb to a machine, once, and getting its answer.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode, time::Duration};

use ac_console_api::{NewRequest, RequestState, RequestView};
use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{self, JobAnswer, JobSpec},
};
use ac_terminal::{note, out, output, output::Format};
use anyhow::{Context, Result};
use clap::Args;
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::{
    bindings,
    client::{Client, escape},
    follow, signing,
};

/// How long `--detach` stays, in order to report a refusal.
pub const REFUSAL_WAIT: Duration = Duration::from_secs(2);
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args, Clone)]
pub struct MachineRequest {
    /// The machine's name or id
    pub machine: String,
    #[command(flatten)]
    pub request_options: RequestOptions,
}

#[derive(Args, Clone)]
pub struct RequestOptions {
    /// An id for the request. Repeating the command with the same id does not run it twice
    /// [default: random]
    #[arg(long)]
    pub id: Option<Id>,
    /// Send the request on behalf of this plugin [default: console]
    #[arg(long, value_name = "ID")]
    pub plugin: Option<Id>,
    /// How long to wait for a machine that is offline or does not respond [default: 10m]. A job
    /// by label waits this long for any machine that fits [default: 1d, if one is online now]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub wait: Option<Duration>,
    /// Sign the request with this SSH key. For a key in ssh-agent, give its .pub file
    #[arg(long, value_name = "FILE", env = "AC_CONSOLE_SIGN_KEY")]
    pub sign_key: Option<PathBuf>,
}

#[derive(Args)]
pub struct Call {
    #[command(flatten)]
    request: MachineRequest,
    /// The verb's name, such as repos.list
    verb: String,
    /// The verb's input as JSON, or - to read it from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    input: String,
    /// For jobs.start and schedules.add: add this named agent's settings to the job
    #[arg(long, value_name = "NAME")]
    agent: Option<Id>,
    /// The answer is JSON with or without this
    #[arg(long, hide = true)]
    json: bool,
}

/// Calls a verb as the console itself. A refusal is an error.
pub async fn call(
    client: &mut Client,
    machine: &str,
    verb: &str,
    input: &impl Serialize,
) -> Result<Value> {
    let sign_key = std::env::var_os("AC_CONSOLE_SIGN_KEY").map(PathBuf::from);
    let request_options = RequestOptions { id: None, plugin: None, wait: None, sign_key };
    MachineRequest { machine: machine.into(), request_options }.call(client, verb, input).await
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
        let answer = match self.request.answer(client, &self.verb, input, self.agent).await {
            Ok(answer) => answer,
            Err(error) => serde_json::from_slice(&error.downcast::<Fault>()?.to_body())?,
        };
        output::json(&answer)?;
        Ok(if answer["ok"] == true { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl RequestOptions {
    /// Returns the request's id. The client chooses it, so that resending the request is idempotent.
    pub fn id(&mut self) -> Id {
        self.id.get_or_insert_with(ac_os::new_id).clone()
    }
}

impl MachineRequest {
    /// Returns a copy without the request id.
    pub fn for_new_request(&self) -> Self {
        Self {
            machine: self.machine.clone(),
            request_options: RequestOptions { id: None, ..self.request_options.clone() },
        }
    }

    /// A refusal is an error.
    pub async fn call<T: DeserializeOwned>(
        mut self,
        client: &mut Client,
        verb: &str,
        input: &impl Serialize,
    ) -> Result<T> {
        let answer = self.answer(client, verb, to_raw_value(input)?, None).await?;
        if answer["ok"] == false {
            let mut fault = Fault::from_body(answer.to_string().as_bytes())?;
            fault.message = [vec![fault.message.clone()], ac_terminal::job_summary::advice(&fault)]
                .concat()
                .join("; ");
            return Err(fault.into());
        }
        serde_json::from_value(answer).context("the machine's answer has an unknown form")
    }

    pub async fn start_job(
        &mut self,
        client: &mut Client,
        spec: &JobSpec,
        agent: Option<Id>,
    ) -> Result<RequestView> {
        self.send_job(client, spec, agent, async |client, path, request| {
            client.post(path, request).await
        })
        .await
    }

    /// Starts a job whose log is to be shown next, and returns its id.
    pub async fn start_job_to_follow(
        &mut self,
        client: &mut Client,
        spec: &JobSpec,
        agent: Option<Id>,
        has_times: bool,
    ) -> Result<Id> {
        self.send_job(client, spec, agent, async |client, path, request| {
            client.start_and_follow(path, request, has_times).await
        })
        .await
    }

    async fn send_job<T>(
        &mut self,
        client: &mut Client,
        spec: &JobSpec,
        mut agent: Option<Id>,
        post: impl AsyncFn(&mut Client, &str, &NewRequest) -> Result<T>,
    ) -> Result<T> {
        // The console cannot add an agent's settings to a signed job.
        let applied = agent.take_if(|_| self.request_options.sign_key.is_some());
        let body = match &applied {
            Some(name) => {
                to_raw_value(&bindings::apply(client, name, &self.machine, spec.clone()).await?)?
            }
            None => to_raw_value(spec)?,
        };
        let (path, request) = self.prepare(client, job::START, body, agent).await?;
        let id = self.request_options.id();
        let sent = client.with_retries(async |client| post(client, &path, &request).await).await;
        sent.map_err(|error| {
            let is_conflict = error.downcast_ref::<Fault>().is_some_and(|it| it.code == ErrorCode::Conflict);
            match applied.filter(|_| is_conflict) {
                Some(name) => error.context(format!(
                    "if this repeats job {id}, then {name} has changed since, and `ac-agent console job {id}` shows that job"
                )),
                None => error,
            }
        })
    }

    /// Returns a request, signed if it is to be, and the path to post it to.
    async fn prepare(
        &mut self,
        client: &mut Client,
        verb: &str,
        body: Box<RawValue>,
        agent: Option<Id>,
    ) -> Result<(String, NewRequest)> {
        let mut request = NewRequest {
            requires: required_features(verb, &body),
            id: Some(self.request_options.id()),
            plugin: self.request_options.plugin.clone(),
            verb: verb.into(),
            body: Some(body),
            wait_ms: self.request_options.wait.map(millis),
            signature: None,
            agent,
        };
        if let Some(key) = &self.request_options.sign_key {
            request.signature = Some(signing::sign(client, key, &self.machine, &request).await?);
        }
        Ok((format!("machines/{}/requests", escape(&self.machine)), request))
    }

    async fn answer(
        &mut self,
        client: &mut Client,
        verb: &str,
        body: Box<RawValue>,
        agent: Option<Id>,
    ) -> Result<Value> {
        let (path, request) = self.prepare(client, verb, body, agent).await?;
        let mut view: RequestView =
            client.with_retries(async |client| client.post(&path, &request).await).await?;
        self.note_if_waiting(&view);
        loop {
            if let Some(answer) = view.answer {
                return Ok(serde_json::from_str(answer.get())?);
            }
            let before = view.state;
            view = client
                .with_retries(async |client| self.poll(client, &view.id, LONG_POLL_TIMEOUT).await)
                .await?;
            if view.state == RequestState::Sent {
                note!("{} has not answered request {} yet; waiting", self.machine, view.id);
            } else if view.state != before {
                self.note_if_waiting(&view);
            }
        }
    }

    pub async fn detach(
        &self,
        client: &mut Client,
        view: RequestView,
        format: Format,
    ) -> Result<()> {
        format.print(&json!({ "id": view.id }), |_| out!("{}", view.id))?;
        let wait = if view.state == RequestState::Sent { REFUSAL_WAIT } else { Duration::ZERO };
        self.check_start(client, &view.id, wait).await
    }

    /// Reports a job's wait, refusal or warnings, if they come in time.
    pub async fn check_start(&self, client: &mut Client, id: &Id, wait: Duration) -> Result<()> {
        // The job is stored, so a console that fails now changes nothing.
        let Ok(view) = self.poll(client, id, wait).await else { return Ok(()) };
        self.note_if_waiting(&view);
        let Some(answer) = view.answer else { return Ok(()) };
        if let Ok(refusal) = Fault::from_body(answer.get().as_bytes()) {
            return Err(refusal.into());
        }
        if let Ok(JobAnswer { job, .. }) = serde_json::from_str(answer.get()) {
            for warning in &job.warnings {
                note!("{warning}");
            }
        }
        Ok(())
    }

    /// Fetches a request's state, waiting up to `hold` for its answer.
    async fn poll(&self, client: &mut Client, id: &Id, hold: Duration) -> Result<RequestView> {
        let plugin = self
            .request_options
            .plugin
            .as_ref()
            .map(|it| format!("&plugin={it}"))
            .unwrap_or_default();
        client
            .get(&format!(
                "machines/{}/requests/{id}?holdMs={}{plugin}",
                escape(&self.machine),
                millis(hold)
            ))
            .await
    }

    fn note_if_waiting(&self, view: &RequestView) {
        match view.wait_until {
            Some(until) => note!("{}", follow::waiting_for(&self.machine, until)),
            None if view.state == RequestState::Waiting => {
                note!("{}", follow::waiting_for_room(&self.machine))
            }
            None => {}
        }
    }
}

/// Lists the features that a request's fields need. A current console works them out itself. An
/// older one then refuses the request, instead of passing it to an agent that ignores those fields.
pub fn required_features(verb: &str, body: &RawValue) -> Vec<Id> {
    let given: BTreeMap<String, IgnoredAny> = serde_json::from_str(body.get()).unwrap_or_default();
    let needed = JobSpec::FEATURES
        .iter()
        .filter(|(field, _)| verb == job::START && given.contains_key(*field));
    needed.filter_map(|(_, feature)| feature.parse().ok()).collect()
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
