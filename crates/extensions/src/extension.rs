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
    folders::{children, conversations},
    manifest::Manifest,
    pool::DataLock,
    tools::{OfferedTool, Output},
    trusted_copy::TrustedCopy,
};

/// The argument by which a console tells its conversations apart.
pub(super) const CONVERSATION: &str = "conversation";
/// Of one caller with one extension.
const MAX_CONVERSATIONS: usize = 64;
/// Of one extension. A browser takes hundreds of megabytes.
pub const MAX_SERVERS: usize = 8;
const MAX_ERROR_CHARS: usize = 8000;

/// An enabled extension. It is immutable: a reload makes a new one, and calls that have begun
/// finish on the old one.
pub struct Extension {
    pub name: String,
    pub manifest: Manifest,
    /// The owner's folder.
    pub(super) source: PathBuf,
    pub(super) copy: TrustedCopy,
    /// A permit for each server that may be running.
    pub(super) slots: Arc<Semaphore>,
    pub(super) tools: Vec<OfferedTool>,
}

pub fn capability(name: &str) -> String {
    format!("agent.extension.{name}")
}

impl Extension {
    pub(super) fn new(
        name: String,
        source: PathBuf,
        copy: TrustedCopy,
        manifest: Manifest,
        tools: &[Tool],
    ) -> Result<Self, Fault> {
        let tools = OfferedTool::all(&manifest, tools)
            .map_err(|why| invalid(format!("{}: {why}", source.display())))?;
        Ok(Self { name, manifest, source, copy, slots: Semaphore::new(MAX_SERVERS).into(), tools })
    }

    pub fn capability(&self) -> String {
        capability(&self.name)
    }

    /// The names of its verbs.
    pub fn verb_names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| format!("{}:{}", self.name, tool.name)).collect()
    }

    /// Checks a caller's arguments, and calls the tool.
    pub(super) async fn serve(
        &self,
        context: &Context,
        tool: &OfferedTool,
        mut arguments: Map<String, Value>,
    ) -> Result<Output, Fault> {
        let data = if self.manifest.per_conversation {
            let named =
                arguments.shift_remove(CONVERSATION).map(serde_json::from_value).transpose();
            let named = named.map_err(|error| invalid(format!("`{CONVERSATION}`: {error}")))?;
            let data = self.conversation(context, named.as_ref())?;
            check_conversation_limit(&data)?;
            data
        } else {
            context.extensions.store.data(&self.name)
        };
        tool.check(&arguments)?;
        let data_lock = self.lock_data(&context.extensions, &data).await?;
        context.check_not_revoked()?;
        self.call(&context.extensions, &context.config, data_lock, &tool.original, arguments).await
    }

    /// Returns the data folder of a caller's conversation. A caller can name only its own
    /// conversations.
    pub(super) fn conversation(
        &self,
        context: &Context,
        named: Option<&Id>,
    ) -> Result<PathBuf, Fault> {
        // Over the other transports a model writes the arguments, so the token identifies the
        // conversation.
        if named.is_some()
            && !context.identity.as_ref().is_some_and(|it| it.key.pairing.has_grants())
        {
            return Err(invalid(format!("only a console can name a `{CONVERSATION}`")));
        }
        Ok(conversations(&context.caller_dir(), &self.name)
            .join(file_name(named.map_or("", Id::as_str))))
    }

    /// Locks a data folder. It fails if the extension was disabled during the wait.
    pub(super) async fn lock_data(
        &self,
        extensions: &Extensions,
        data: &Path,
    ) -> Result<DataLock, Fault> {
        let limit = self.manifest.timeout();
        let data_lock = tokio::time::timeout(limit, extensions.pool.lock_data(data)).await;
        extensions.find(&self.name)?;
        data_lock.map_err(|_| self.busy(limit))
    }

    pub(super) async fn call(
        &self,
        extensions: &Extensions,
        config: &Config,
        data_lock: DataLock,
        tool: &str,
        arguments: Map<String, Value>,
    ) -> Result<Output, Fault> {
        let lease = extensions.pool.lease(self, &data_lock, config).await?;
        if !extensions.is_current(self) {
            lease.server().close();
        }
        // A conversation's calls run one at a time. Calls to a shared server may overlap.
        if !self.manifest.per_conversation {
            drop(data_lock);
        }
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

fn check_conversation_limit(conversation: &Path) -> Result<(), Fault> {
    if conversation.exists()
        || conversation.parent().map_or(0, |parent| children(parent).len()) < MAX_CONVERSATIONS
    {
        return Ok(());
    }
    let message = format!(
        "there are {MAX_CONVERSATIONS} conversations already; end one with extensions.forget"
    );
    Err(Fault::new(ErrorCode::Busy, message))
}
