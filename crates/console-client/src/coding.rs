//! The console's commands around coding jobs.

use std::{
    fs,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use ac_console_api::JobView;
use ac_protocol::{
    Id,
    coding::{self, Content, FollowUp, Runtimes, Session, Sessions},
    frame::Runtime,
    job::{Job, JobAnswer, JobRef},
};
use ac_terminal::{
    answer::{Answer, Decided},
    note, out, output,
    output::{Closed, Format},
    reports,
};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::{
    client::Client,
    requests::{Delivery, Target},
    run::text_or_stdin,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Give a running coding job a follow-up
    Send {
        job: Id,
        /// Or - to read it from stdin
        text: String,
        #[command(flatten)]
        asking: Asking,
    },
    /// List the approvals that await an answer
    Approvals(Format),
    /// Allow or deny what a coding job asks
    Answer {
        #[command(flatten)]
        answer: Answer,
        #[command(flatten)]
        asking: Asking,
    },
    /// Print what a job changed, as a patch for `git apply`
    Diff {
        job: Id,
        /// Only list the files
        #[arg(long)]
        stat: bool,
        #[command(flatten)]
        asking: Asking,
    },
    /// Fetch a file from a job's folder
    Artifact {
        job: Id,
        /// From the top of that folder
        path: String,
        /// Write it here [default: stdout]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        asking: Asking,
    },
    /// Commit a job's worktree, push its branch, and open a pull request
    Pr {
        job: Id,
        /// [default: the start of the first prompt]
        #[arg(long)]
        title: Option<String>,
        /// Or - to read it from stdin [default: the job's final answer]
        #[arg(long)]
        body: Option<String>,
        /// The branch to merge into [default: the one that the worktree began from]
        #[arg(long, value_name = "BRANCH")]
        base: Option<String>,
        /// Open it as a draft
        #[arg(long)]
        draft: bool,
        #[command(flatten)]
        asking: Asking,
    },
    /// List a machine's coding runtimes, with their versions and models
    Runtimes {
        #[command(flatten)]
        target: Target,
        /// Have the machine examine them again
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List a runtime's sessions in a repository, for `console run --session`
    Sessions {
        #[command(flatten)]
        target: Target,
        #[arg(long, value_name = "NAME")]
        repo: String,
        #[arg(long, value_name = "NAME")]
        runtime: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the worktrees that jobs have left on a machine
    Worktrees {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Asking {
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Send { job, text, asking } => {
                let follow_up = FollowUp::new(job.clone(), text_or_stdin(text)?);
                let (_, target) = asking.find(client, &job).await?;
                let answer: JobAnswer = target.call(client, coding::SEND, &follow_up).await?;
                asking.format.print(&answer.job, |job| out!("Sent to {}.", job.id))
            }
            Self::Approvals(format) => list_approvals(client, format).await,
            Self::Answer { answer, asking } => {
                let (job, target) = asking.find(client, &answer.job).await?;
                asking.format.print(
                    &target.call(client, coding::ANSWER, &answer.verdict(&job)?).await?,
                    Decided::say,
                )
            }
            Self::Diff { job, stat, asking } => {
                let (found, target) = asking.find(client, &job).await?;
                if let Some(diff) = found.diff.as_ref().filter(|diff| !diff.left_out.is_empty()) {
                    note!("the patch lacks the content of {}", diff.left_out.join(", "));
                }
                match found
                    .diff
                    .filter(|diff| stat && (diff.error.is_none() || diff.file_count > 0))
                {
                    Some(diff) => asking.format.print(&diff, |diff| {
                        output::table(diff.files.iter().map(|it| {
                            [format!("+{}", it.added), format!("-{}", it.removed), it.path.clone()]
                        }))?;
                        let more = diff.file_count.saturating_sub(diff.files.len() as u64);
                        if more > 0 { out!("and {more} more") } else { Ok(()) }
                    }),
                    None => asking.deliver(
                        &target.call(client, coding::DIFF, &JobRef::new(job)).await?,
                        None,
                    ),
                }
            }
            Self::Artifact { job, path, output, asking } => {
                let (_, target) = asking.find(client, &job).await?;
                asking.deliver(
                    &target
                        .call(client, coding::ARTIFACT, &json!({ "id": job, "path": path }))
                        .await?,
                    output,
                )
            }
            Self::Pr { job, title, body, base, draft, asking } => {
                let body = body.map(text_or_stdin).transpose()?;
                let input = json!({ "id": job, "title": title, "body": body, "base": base, "draft": draft });
                let published: Value = asking
                    .find(client, &job)
                    .await?
                    .1
                    .call(client, coding::PUBLISH, &input)
                    .await?;
                if published["created"] == false {
                    note!("the branch had a pull request already, which is now up to date");
                }
                asking
                    .format
                    .print(&published, |it| out!("{}", it["url"].as_str().unwrap_or_default()))
            }
            Self::Runtimes { target, refresh, format } => {
                let Runtimes { runtimes, .. } =
                    target.call(client, "runtimes.list", &json!({ "refresh": refresh })).await?;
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
                    output::headed(["RUNTIME", "VERSION", "MODELS"], all.iter().map(row))
                })
            }
            Self::Sessions { target, repo, runtime, format } => {
                let input = json!({ "repo": repo, "runtime": runtime.trim().to_lowercase() });
                let Sessions { sessions, .. } =
                    target.call(client, "sessions.list", &input).await?;
                let row = |it: &Session| {
                    [
                        it.id.clone(),
                        it.updated_at.map(output::time).unwrap_or_default(),
                        output::one_line(&it.title),
                    ]
                };
                format.print(&sessions, |all| {
                    output::headed(["SESSION", "UPDATED", "TITLE"], all.iter().map(row))
                })
            }
            Self::Worktrees { target, format } => reports::print_worktrees(
                &target.call(client, reports::LIST_WORKTREES, &json!({})).await?,
                format,
            ),
        }
    }
}

impl Asking {
    /// A job, and the way to its machine.
    async fn find(&self, client: &mut Client, job: &Id) -> Result<(Job, Target)> {
        let JobView { job, machine_name, .. } = client.get(&format!("jobs/{job}")).await?;
        Ok((job, Target { machine: machine_name, delivery: self.delivery.clone() }))
    }

    fn deliver(&self, content: &Content, file: Option<PathBuf>) -> Result<()> {
        if content.masked {
            note!("a secret in it is masked, so it differs from what is on the machine");
        }
        match file {
            Some(file) => fs::write(&file, &*content.data)
                .with_context(|| format!("cannot write {}", file.display())),
            None if self.format.json => output::json(content),
            None if io::stdout().is_terminal() => String::from_utf8_lossy(&content.data)
                .lines()
                .try_for_each(|line| out!("{}", line.replace('\t', "    "))),
            None => Ok(io::stdout().write_all(&content.data).map_err(Closed)?),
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
            view.machine_name.clone(),
            until,
            output::one_line(&it.title),
        ]
    });
    format
        .print(&entries, |_| output::headed(["JOB", "APPROVAL", "MACHINE", "UNTIL", "ASKS"], rows))
}
