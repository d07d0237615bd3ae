//! Finds and lists conversations, and acts on a conversation's latest job.

use std::sync::Arc;

use ac_console_api::{
    ConversationDetails, ConversationFilter, ConversationView, NewConversationJob, NewPullRequest,
    NewRequest, PullRequest,
};
use ac_console_store::{Db, Error, Members, Result, Store};
use ac_protocol::{
    ErrorCode, Id, coding,
    job::{self, JobSpec},
};
use derive_new::new;
use serde_json::{Map, Value, json, value::to_raw_value};

use super::{auth::Caller, connections::Connections, jobs::read_recorded, requests::Requests};

#[derive(new)]
pub struct Conversations {
    store: Store,
    connections: Arc<Connections>,
    requests: Arc<Requests>,
}

impl Conversations {
    pub async fn list(
        &self,
        caller: &Caller,
        filter: ConversationFilter,
    ) -> Result<Vec<ConversationView>> {
        let plugin = caller.plugin.clone();
        let list = move |db: Db| {
            let found = db.conversations(&filter, plugin.as_ref())?;
            let shown = found.iter().map(|it| db.existing_job(&it.id)).collect::<Result<_>>()?;
            Ok((found, shown))
        };
        let found = read_recorded(&self.store, list).await?;
        Ok(found.into_iter().map(|view| self.with_presence(view)).collect())
    }

    /// Finds a conversation by its own id, or by that of any of its jobs.
    pub async fn get(&self, caller: &Caller, id: Id) -> Result<ConversationDetails> {
        let plugin = caller.plugin.clone();
        let read = move |db: Db| {
            let view = db.conversation(&id, plugin.as_ref())?;
            let shown = vec![db.existing_job(&view.id)?];
            Ok(((view, db.conversation_jobs(&id, plugin.as_ref())?), shown))
        };
        let (view, jobs) = read_recorded(&self.store, read).await?;
        Ok(ConversationDetails { conversation: self.with_presence(view), jobs })
    }

    /// The same, without its jobs.
    pub async fn summary(&self, caller: &Caller, id: Id) -> Result<ConversationView> {
        let plugin = caller.plugin.clone();
        let view = self.store.read(move |db| db.conversation(&id, plugin.as_ref())).await?;
        Ok(self.with_presence(view))
    }

    /// The sequence numbers of some jobs of the conversation whose first job is `first`.
    pub async fn members(&self, first: i64, which: Members) -> Result<Vec<i64>> {
        self.store.read(move |db| db.conversation_members(first, which)).await
    }

    pub async fn pull_request_of_command(&self, job: i64) -> Result<Option<PullRequest>> {
        self.store.read(move |db| db.pull_request_of_command(job)).await
    }

    /// Starts the next turn, or a command in the conversation's folder. Returns the new job's id.
    pub async fn add_job(&self, caller: &Caller, id: Id, new: NewConversationJob) -> Result<Id> {
        let mut input: Map<String, Value> = serde_json::from_str(new.job.get())
            .map_err(|error| Error::refused(ErrorCode::Invalid, format!("invalid job: {error}")))?;
        let job = new.id.unwrap_or_else(ac_os::new_id);
        let plugin = caller.plugin.clone();
        let new_id = job.clone();
        let address = move |db: Db| {
            let view = db.conversation(&id, plugin.as_ref())?;
            if input.contains_key("command") {
                input.insert("inFolderOf".into(), json!(db.existing_job(&view.id)?.remote_id));
            } else {
                let latest = db.existing_job(&view.latest_turn)?.remote_id;
                let earlier = continued_before(db, &new_id, &view)?.unwrap_or(latest);
                input.insert("continues".into(), json!(earlier));
                input.entry("runtime").or_insert(json!(view.runtime));
            }
            input.entry("repo").or_insert(json!(view.repo));
            Ok((view.machine, Value::Object(input)))
        };
        let (machine, input) = self.store.read(address).await?;
        self.submit(caller, &machine, Some(job.clone()), job::START, &input).await.map(|_| job)
    }

    /// Asks the machine to push the conversation's changes and open its pull request. Returns the
    /// request's sequence number.
    pub async fn publish(&self, caller: &Caller, id: Id, new: NewPullRequest) -> Result<i64> {
        let NewPullRequest { id: request, shown, title, body, base, draft, include_unpushed } = new;
        let plugin = caller.plugin.clone();
        let address = move |db: Db| {
            let view = db.conversation(&id, plugin.as_ref())?;
            let last = view.changes.map_or(view.latest_turn.clone(), |changes| changes.job);
            if shown.is_some_and(|shown| shown != last) {
                let message =
                    format!("the conversation has gone on; read the changes of job {last} first");
                return Err(Error::refused(ErrorCode::Conflict, message));
            }
            // A command has no answer to describe the changes with.
            let answer = db.existing_job(&view.latest_turn)?.view.job.conversation;
            let mut input = json!({
                "id": db.existing_job(&last)?.remote_id,
                "title": title,
                "body": body.or(answer.and_then(|it| it.answer)),
                "base": base,
                "draft": draft,
            });
            // An older machine does not know the field.
            if include_unpushed {
                input["includeUnpushed"] = true.into();
            }
            Ok((view.machine, input))
        };
        let (machine, input) = self.store.read(address).await?;
        self.submit(caller, &machine, request, coding::PUBLISH, &input).await
    }

    async fn submit(
        &self,
        caller: &Caller,
        machine: &Id,
        id: Option<Id>,
        verb: &str,
        input: &Value,
    ) -> Result<i64> {
        let request = NewRequest {
            id,
            plugin: None,
            verb: verb.into(),
            body: Some(to_raw_value(input)?),
            wait_ms: None,
            signature: None,
            requires: Vec::new(),
            agent: None,
        };
        Ok(self.requests.submit(caller, machine.to_string(), request).await?.0)
    }

    fn with_presence(&self, view: ConversationView) -> ConversationView {
        let machine_state = self.connections.current_state(&view.machine, view.machine_state);
        ConversationView { machine_state, ..view }
    }
}

/// The job that an earlier copy of this request continued. A retry must name the same one, though
/// the conversation has gone on since.
fn continued_before(db: Db, job: &Id, conversation: &ConversationView) -> Result<Option<Id>> {
    let row =
        db.typed_job(job)?.filter(|it| it.view.conversation_id.as_ref() == Some(&conversation.id));
    let Some(request) = row.and_then(|it| it.request) else { return Ok(None) };
    Ok(serde_json::from_str::<JobSpec>(&db.request_body(request)?)?.continues)
}
