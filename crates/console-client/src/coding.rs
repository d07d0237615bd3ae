//! The console's commands around coding jobs.

use std::{
    fs,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use ac_console_api::{ConversationView, JobView};
use ac_protocol::{
    Id,
    coding::{self, Content, DiffRequest, DiffScope, FollowUp, Runtimes, Session, Sessions},
    frame::Runtime,
    job::{Job, JobAnswer},
};
use ac_terminal::{
    answer::{Answer, Decided},
    note, out, output,
    output::{Format, WriteError},
    reports,
};
use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    client::Client,
    conversations,
    requests::{MachineRequest, RequestOptions},
    run::text_or_stdin,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Send a follow-up message to a running coding job
    Send {
        /// The job's id
        job: Id,
        /// The message, or - to read it from stdin
        text: String,
        #[command(flatten)]
        args: JobRequestArgs,
    },
    /// List the approvals that are waiting for an answer
    Approvals(Format),
    /// Allow or deny a coding job's request, or answer its question
    Answer {
        #[command(flatten)]
        answer: Answer,
        #[command(flatten)]
        args: JobRequestArgs,
    },
    /// Print what a conversation or a job has changed, as a patch for `git apply`
    Diff {
        /// The id of a conversation, which stands for its latest changes, or of a job
        job: Id,
        /// Print only what that turn changed, and not the total up to it
        #[arg(long)]
        turn: bool,
        /// Take a conversation's id for its first turn, whose id it is too
        #[arg(long)]
        first: bool,
        /// List only the changed files, with the number of lines added and removed
        #[arg(long)]
        stat: bool,
        /// Write the patch to a pipe or a file even if it is masked or incomplete
        #[arg(long)]
        inexact: bool,
        #[command(flatten)]
        args: JobRequestArgs,
    },
    /// Download a file from a job's folder
    Artifact {
        /// The job's id
        job: Id,
        /// The file's path, relative to the job's folder
        path: String,
        /// Write to this file [default: stdout]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Write the content to a pipe or a file even if a secret in it is masked
        #[arg(long)]
        inexact: bool,
        #[command(flatten)]
        args: JobRequestArgs,
    },
    /// Commit a conversation's worktree, push its branch, and open or update its pull request
    Pr {
        /// The id of a conversation, which stands for its latest changes, or of a job
        job: Id,
        /// Take a conversation's id for its first turn, as `diff --first` does
        #[arg(long)]
        first: bool,
        /// The pull request's title [default: the start of the first prompt]
        #[arg(long)]
        title: Option<String>,
        /// The pull request's description, or - to read it from stdin [default: the latest
        /// turn's answer]
        #[arg(long)]
        body: Option<String>,
        /// The branch to merge into [default: the one that the worktree started from, or else
        /// the default branch]
        #[arg(long, value_name = "BRANCH")]
        base: Option<String>,
        /// Open the pull request as a draft
        #[arg(long)]
        draft: bool,
        /// Also publish the machine owner's own unpushed commits, if the branch has any
        #[arg(long)]
        include_unpushed: bool,
        #[command(flatten)]
        args: JobRequestArgs,
    },
    /// List a machine's coding runtimes, with their versions and models
    Runtimes {
        #[command(flatten)]
        request: MachineRequest,
        /// Make the machine check its runtimes again first
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List a runtime's sessions in a repository, for use with `console run --session`
    Sessions {
        #[command(flatten)]
        request: MachineRequest,
        /// The repository's name on the machine
        #[arg(long, value_name = "NAME")]
        repo: String,
        /// The runtime whose sessions to list, such as claude or codex
        #[arg(long, value_name = "NAME")]
        runtime: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the worktrees that jobs have left on a machine
    Worktrees {
        #[command(flatten)]
        request: MachineRequest,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct JobRequestArgs {
    #[command(flatten)]
    request_options: RequestOptions,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Send { job, text, args } => {
                let text = text_or_stdin(text)?;
                let (job, request) = args.find(client, &job).await?;
                let follow_up = FollowUp::new(job.id, text);
                let answer: JobAnswer = request.call(client, coding::SEND, &follow_up).await?;
                args.format.print(&answer.job, |job| out!("Sent to {}.", job.id))
            }
            Self::Approvals(format) => list_approvals(client, format).await,
            Self::Answer { answer, args } => {
                let (job, request) = args.find(client, &answer.job).await?;
                args.format.print(
                    &request.call(client, coding::ANSWER, &answer.verdict(&job)?).await?,
                    Decided::print,
                )
            }
            Self::Diff { job, turn, first, stat, inexact, args } => {
                let scope = if turn { DiffScope::Turn } else { DiffScope::Total };
                let choose = match (first, scope) {
                    (true, _) => |conversation: ConversationView| conversation.id,
                    (false, DiffScope::Turn) => conversations::latest_turn,
                    (false, DiffScope::Total) => conversations::latest_changes,
                };
                let view = conversations::resolve(client, &job, choose).await?;
                args.print_diff(client, view, scope, stat, inexact).await
            }
            Self::Artifact { job, path, output, inexact, args } => {
                let (job, request) = args.find(client, &job).await?;
                let input = json!({ "id": job.id, "path": path });
                let content = request.call(client, coding::ARTIFACT, &input).await?;
                args.write_content(&content, None, output, inexact)
            }
            Self::Pr { job, first, title, body, base, draft, include_unpushed, args } => {
                let mut body = body.map(text_or_stdin).transpose()?;
                let choose = match first {
                    true => |conversation: ConversationView| conversation.id,
                    false => conversations::latest_changes,
                };
                let view = conversations::resolve(client, &job, choose).await?;
                // A command has no answer to describe the changes with.
                if let Some(id) = &view.conversation_id
                    && body.is_none()
                    && view.job.conversation.is_none()
                {
                    let turn =
                        conversations::resolve(client, id, conversations::latest_turn).await?;
                    body = turn.job.conversation.and_then(|it| it.answer);
                }
                let mut input = json!({ "id": view.job.id, "title": title, "body": body, "base": base, "draft": draft });
                if include_unpushed {
                    input["includeUnpushed"] = true.into();
                }
                let published: Value =
                    args.request(&view)?.call(client, coding::PUBLISH, &input).await?;
                for text in published["notes"].as_array().into_iter().flatten() {
                    note!("{}", text.as_str().unwrap_or_default());
                }
                if published["created"] == false && published["needsOpening"] != true {
                    note!("the branch had a pull request already, which is now up to date");
                }
                args.format
                    .print(&published, |it| out!("{}", it["url"].as_str().unwrap_or_default()))
            }
            Self::Runtimes { request, refresh, format } => {
                let Runtimes { runtimes, .. } =
                    request.call(client, "runtimes.list", &json!({ "refresh": refresh })).await?;
                let row = |it: &Runtime| {
                    let models = it.problem.as_ref().map_or_else(
                        || it.models.join(", "),
                        |problem| format!("not ready: {problem}"),
                    );
                    [
                        it.name.clone(),
                        it.version.clone().unwrap_or_default(),
                        output::one_line(&models),
                    ]
                };
                format.print(&runtimes, |all| {
                    if all.is_empty() {
                        note!("the machine has no coding runtime, such as Claude Code or Codex, on its PATH");
                    }
                    output::table_with_headings(
                        ["RUNTIME", "VERSION", "MODELS"],
                        all.iter().map(row),
                    )
                })
            }
            Self::Sessions { request, repo, runtime, format } => {
                let input = json!({ "repo": repo, "runtime": runtime.trim().to_lowercase() });
                let Sessions { sessions, .. } =
                    request.call(client, "sessions.list", &input).await?;
                let row = |it: &Session| {
                    [
                        it.id.clone(),
                        it.updated_at.map(output::time).unwrap_or_default(),
                        output::one_line(&it.title),
                    ]
                };
                format.print(&sessions, |all| {
                    output::table_with_headings(
                        ["SESSION", "UPDATED", "TITLE"],
                        all.iter().map(row),
                    )
                })
            }
            Self::Worktrees { request, format } => reports::print_worktrees(
                &request.call(client, reports::LIST_WORKTREES, &json!({})).await?,
                format,
            ),
        }
    }
}

impl JobRequestArgs {
    /// Looks up a job, and prepares a request to its machine.
    async fn find(&self, client: &mut Client, job: &Id) -> Result<(Job, MachineRequest)> {
        let view = client.job(job).await?;
        let request = self.request(&view)?;
        Ok((view.job, request))
    }

    fn request(&self, view: &JobView) -> Result<MachineRequest> {
        let machine = view.machine_name.clone().context("no machine has taken that job")?;
        Ok(MachineRequest { machine, request_options: self.request_options.clone() })
    }

    /// Prints the console's copy of a patch, or else asks the job's machine for it.
    async fn print_diff(
        &self,
        client: &mut Client,
        view: JobView,
        scope: DiffScope,
        stat: bool,
        inexact: bool,
    ) -> Result<()> {
        let Job { id, diff, turn_diff, .. } = &view.job;
        let (diff, query) = match scope {
            DiffScope::Total => (diff, "total"),
            DiffScope::Turn => (turn_diff, "turn"),
        };
        let left_out = diff.as_ref().map(|diff| diff.left_out.join(", "));
        let lack = left_out
            .filter(|names| !names.is_empty())
            .map(|names| format!("the patch lacks the content of {names}"));
        if let Some(diff) =
            diff.as_ref().filter(|it| stat && (it.error.is_none() || it.file_count > 0))
        {
            lack.inspect(|lack| note!("{lack}"));
            return self.format.print(diff, |diff| {
                output::table(diff.files.iter().map(|it| {
                    [format!("+{}", it.added), format!("-{}", it.removed), it.path.clone()]
                }))?;
                let more = diff.file_count.saturating_sub(diff.files.len() as u64);
                if more > 0 { out!("and {more} more") } else { Ok(()) }
            });
        }
        let patch = match client.find(&format!("jobs/{id}/diff?scope={query}")).await? {
            Some(stored) => stored,
            None => {
                let input = DiffRequest::new(id.clone(), scope);
                self.request(&view)?.call(client, coding::DIFF, &input).await?
            }
        };
        self.write_content(&patch, lack, None, inexact)
    }

    /// A program would take altered content for the real one, so it gets that only on request.
    fn write_content(
        &self,
        content: &Content,
        lack: Option<String>,
        file: Option<PathBuf>,
        inexact: bool,
    ) -> Result<()> {
        let masked = "a secret in it is masked, so it differs from what is on the machine";
        let flaws = Vec::from_iter(lack.into_iter().chain(content.masked.then(|| masked.into())));
        let is_shown = file.is_none() && (self.format.json || io::stdout().is_terminal());
        ensure!(
            flaws.is_empty() || is_shown || inexact,
            "nothing was written, since {}; give --inexact to get it anyway",
            flaws.join(", and ")
        );
        flaws.iter().for_each(|flaw| note!("{flaw}"));
        match file {
            Some(file) => fs::write(&file, &*content.data)
                .with_context(|| format!("cannot write {}", file.display())),
            None if self.format.json => output::json(content),
            None if io::stdout().is_terminal() => String::from_utf8_lossy(&content.data)
                .lines()
                .try_for_each(|line| out!("{}", line.replace('\t', "    "))),
            None => Ok(io::stdout().write_all(&content.data).map_err(WriteError)?),
        }
    }
}

async fn list_approvals(client: &mut Client, format: Format) -> Result<()> {
    let jobs: Vec<JobView> = client.get("jobs?waiting=true&limit=1000").await?;
    let waiting = jobs.iter().flat_map(|view| {
        view.job.conversation.iter().flat_map(|it| &it.waiting).map(move |it| (view, it))
    });
    let mut entries = Vec::new();
    for (view, approval) in waiting.clone() {
        let mut entry = json!(approval);
        entry["job"] = json!(view.job.id);
        entry["machine"] = json!(view.machine_name);
        entries.push(entry);
    }
    let rows = waiting.map(|(view, it)| {
        let until = it.deadline.map(output::time).unwrap_or_default();
        [
            view.job.id.to_string(),
            it.id.to_string(),
            view.machine_label().into(),
            until,
            output::one_line(&it.title),
        ]
    });
    format.print(&entries, |_| {
        output::table_with_headings(["JOB", "APPROVAL", "MACHINE", "UNTIL", "ASKS"], rows)
    })
}
