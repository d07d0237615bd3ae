//! One enabled extension, and a call of one of its tools.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ac_config::Config;
use ac_journal::caller_dirs::file_name;
use ac_protocol::{ErrorCode, Fault, Id};
use ac_verb::invalid;
use rmcp::model::Tool;
use serde_json::{Map, Value};
use tokio::sync::Semaphore;

use crate::{
    Context, Extensions,
    copy::Trusted,
    folders::{children, conversations},
    manifest::Manifest,
    pool::Turn,
    tools::{Offered, Output},
};

/// The argument by which a console tells its conversations apart.
pub(super) const CONVERSATION: &str = "conversation";
/// Of one caller with one extension.
const MAX_CONVERSATIONS: usize = 64;
/// Of one extension. A browser takes hundreds of megabytes.
pub const MAX_SERVERS: usize = 8;
const MAX_ERROR_CHARS: usize = 8000;

/// It never changes. A reload makes another, and calls that have begun finish on this one.
pub struct Extension {
    pub name: String,
    pub manifest: Manifest,
    /// The owner's folder.
    pub(super) source: PathBuf,
    pub(super) copy: Trusted,
    /// A permit for each server that may be running.
    pub(super) room: Arc<Semaphore>,
    pub(super) tools: Vec<Offered>,
}

pub fn capability(name: &str) -> String {
    format!("agent.extension.{name}")
}

impl Extension {
    pub(super) fn new(
        name: String,
        source: PathBuf,
        copy: Trusted,
        manifest: Manifest,
        tools: &[Tool],
    ) -> Result<Self, Fault> {
        let tools = Offered::all(&manifest, tools)
            .map_err(|why| invalid(format!("{}: {why}", source.display())))?;
        Ok(Self { name, manifest, source, copy, room: Semaphore::new(MAX_SERVERS).into(), tools })
    }

    pub fn capability(&self) -> String {
        capability(&self.name)
    }

    /// The names of its verbs.
    pub fn verb_names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| format!("{}:{}", self.name, tool.name)).collect()
    }

    /// Answers a caller.
    pub(super) async fn serve(
        &self,
        context: &Context,
        tool: &Offered,
        mut arguments: Map<String, Value>,
    ) -> Result<Output, Fault> {
        let data = if self.manifest.per_conversation {
            let named =
                arguments.shift_remove(CONVERSATION).map(serde_json::from_value).transpose();
            let named = named.map_err(|error| invalid(format!("`{CONVERSATION}`: {error}")))?;
            let data = self.conversation(context, named.as_ref())?;
            check_room(&data)?;
            data
        } else {
            context.extensions.store.data(&self.name)
        };
        tool.check(&arguments)?;
        let turn = self.turn(&context.extensions, &data).await?;
        context.check_not_revoked()?;
        self.call(&context.extensions, &context.config, turn, &tool.original, arguments).await
    }

    /// The data folder of a caller's conversation. A caller's words choose only among its own.
    pub(super) fn conversation(
        &self,
        context: &Context,
        named: Option<&Id>,
    ) -> Result<PathBuf, Fault> {
        // At the other doors a model writes the arguments, and the token is the conversation.
        if named.is_some()
            && !context.identity.as_ref().is_some_and(|it| it.key.pairing.has_grants())
        {
            return Err(invalid(format!("only a console can name a `{CONVERSATION}`")));
        }
        Ok(conversations(&context.caller_dir(), &self.name)
            .join(file_name(named.map_or("", Id::as_str))))
    }

    /// Waits for the earlier users of a data folder, during which the extension may be switched off.
    pub(super) async fn turn(&self, all: &Extensions, data: &Path) -> Result<Turn, Fault> {
        let limit = self.manifest.timeout();
        let turn = tokio::time::timeout(limit, all.pool.turn(data)).await;
        all.find(&self.name)?;
        turn.map_err(|_| self.busy(limit))
    }

    pub(super) async fn call(
        &self,
        all: &Extensions,
        config: &Config,
        turn: Turn,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Output, Fault> {
        let lease = all.pool.lease(self, &turn, config).await?;
        if !all.is_current(self) {
            lease.server().close();
        }
        let _turn = self.manifest.per_conversation.then_some(turn);
        let result = lease.call(tool, arguments, self.manifest.timeout()).await?;
        let output =
            Output { content: result.content, structured_content: result.structured_content };
        if result.is_error == Some(true) {
            let text = ac_config::masking::current().mask_text(&output.text());
            let mark = if text.chars().count() > MAX_ERROR_CHARS { "… (cut)" } else { "" };
            return Err(Fault::new(ErrorCode::Failed, format!("{text:.MAX_ERROR_CHARS$}{mark}")));
        }
        Ok(output)
    }

    fn busy(&self, waited: Duration) -> Fault {
        let waited = humantime::format_duration(waited);
        Fault::new(
            ErrorCode::Busy,
            format!("extension {} was busy with earlier calls for {waited}", self.name),
        )
    }
}

fn check_room(conversation: &Path) -> Result<(), Fault> {
    if conversation.exists()
        || conversation.parent().map_or(0, |all| children(all).len()) < MAX_CONVERSATIONS
    {
        return Ok(());
    }
    let message = format!(
        "there are {MAX_CONVERSATIONS} conversations already; end one with extensions.forget"
    );
    Err(Fault::new(ErrorCode::Busy, message))
}
