//! Commands that list and show conversations, and finding the job that an id stands for.

use ac_console_api::{ConversationDetails, ConversationView, JobView};
use ac_protocol::Id;
use ac_terminal::{job_summary, out, output, output::Format};
use anyhow::Result;
use clap::Subcommand;

use crate::client::{Client, query};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// List conversations with coding agents, latest first
    Conversations {
        /// List only those on the machine with this name or id
        #[arg(long)]
        machine: Option<String>,
        /// List only those of this named agent
        #[arg(long, value_name = "NAME")]
        agent: Option<String>,
        /// List only those that come after this one in the list
        #[arg(long, value_name = "CONVERSATION")]
        before: Option<String>,
        /// The most conversations to list
        #[arg(long, default_value_t = 50)]
        limit: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Show a conversation's turns, cost, changes and pull request
    Conversation {
        /// The conversation's id, or that of any of its jobs
        conversation: Id,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Conversations { machine, agent, before, limit, format } => {
                let limit = Some(limit.to_string());
                let filter = query([
                    ("machine", machine),
                    ("agent", agent),
                    ("before", before),
                    ("limit", limit),
                ]);
                let found: Vec<ConversationView> =
                    client.get(&format!("conversations?{filter}")).await?;
                let heads =
                    ["CONVERSATION", "MACHINE", "STATUS", "TURNS", "COST", "UPDATED", "PROMPT"];
                format.print(&found, |all| output::table_with_headings(heads, all.iter().map(row)))
            }
            Self::Conversation { conversation, format } => {
                format.print(&get(client, &conversation).await?, show)
            }
        }
    }
}

pub async fn get(client: &mut Client, id: &Id) -> Result<ConversationDetails> {
    client.get(&format!("conversations/{id}")).await
}

/// Finds the job that an id stands for. A conversation has the id of its first job, and for that id
/// `choose` picks the job. Any other job's id stands for that job.
pub async fn resolve(
    client: &mut Client,
    id: &Id,
    choose: fn(ConversationView) -> Id,
) -> Result<JobView> {
    let named = client.job(id).await?;
    let id = &named.job.id;
    if named.conversation_id.as_ref() != Some(id) {
        return Ok(named);
    }
    let chosen = choose(get(client, id).await?.conversation);
    if chosen == *id { Ok(named) } else { client.get(&format!("jobs/{chosen}")).await }
}

/// Makes a command run in a conversation's folder or a job's worktree, and gives the job whose that is.
pub async fn place_in(
    client: &mut Client,
    id: &Id,
    spec: &mut ac_protocol::job::JobSpec,
) -> Result<JobView> {
    let view = resolve(client, id, latest_turn).await?;
    anyhow::ensure!(view.machine.is_some(), "no machine has taken job {id}");
    anyhow::ensure!(
        view.conversation_id.is_some() || view.job.worktree.is_some(),
        "job {id} has no worktree; name its machine and its --repo instead, or run it again with --worktree"
    );
    spec.repo.clone_from(&view.job.repo);
    spec.in_folder_of = view.conversation_id.clone().or(Some(view.job.id.clone()));
    Ok(view)
}

pub fn latest_turn(conversation: ConversationView) -> Id {
    conversation.latest_turn
}

/// The job whose diff is the conversation's. It can be a command, which may have changed files.
pub fn latest_changes(conversation: ConversationView) -> Id {
    conversation.changes.map_or(conversation.latest_turn, |changes| changes.job)
}

fn row(it: &ConversationView) -> [String; 7] {
    [
        it.id.to_string(),
        it.machine_name.clone(),
        status(it),
        it.turns.to_string(),
        job_summary::cost(&it.usage),
        output::time(it.updated_at),
        output::one_line(&it.title),
    ]
}

fn status(conversation: &ConversationView) -> String {
    match &conversation.next_turn {
        Some(next) => format!("continues at {}", output::time(next.starts_at)),
        None => conversation.status.to_string(),
    }
}

fn show(ConversationDetails { conversation: it, jobs }: &ConversationDetails) -> Result<()> {
    let changes = it.changes.as_ref();
    let pull_request = it.pull_request.as_ref();
    let label = if pull_request.is_some_and(|it| it.needs_opening) {
        "open a pull request"
    } else {
        "pull request"
    };
    let unpushed = format!("the latest changes; `ac-agent console pr {}` pushes them", it.id);
    let cancel =
        it.next_turn.as_ref().map(|next| format!("`ac-agent console cancel {}`", next.job));
    let facts = [
        ("conversation", Some(it.id.to_string())),
        ("status", Some(status(it))),
        ("to prevent that", cancel),
        ("machine", Some(it.machine_name.clone())),
        ("runtime", it.runtime.clone()),
        ("agent", it.agent.as_ref().map(Id::to_string)),
        ("key", it.session_key.clone()),
        ("repo", it.repo.clone()),
        ("worktree", it.worktree.as_ref().map(|tree| tree.path.clone())),
        ("branch", it.worktree.as_ref().map(|tree| tree.branch.clone())),
        ("turns", Some(it.turns.to_string())),
        ("usage", Some(job_summary::usage(&it.usage))),
        ("changes", changes.map(|it| job_summary::changed(it.file_count, it.added, it.removed))),
        (label, pull_request.map(|it| it.url.clone())),
        ("not pushed", pull_request.filter(|it| it.is_behind).map(|_| unpushed)),
    ];
    output::table(facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))?;
    out!("")?;
    let rows = jobs.iter().map(|job| {
        [
            job.id.to_string(),
            job.status.to_string(),
            job.permission.map(|it| it.to_string()).unwrap_or_default(),
            job.usage.as_ref().map(job_summary::cost).unwrap_or_default(),
            output::one_line(&job.title),
        ]
    });
    output::table_with_headings(["JOB", "STATUS", "PERMISSION", "COST", "PROMPT OR COMMAND"], rows)
}
