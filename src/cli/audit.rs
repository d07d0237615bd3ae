//! `ac-agent audit`: searching and verifying the audit log.

use std::{collections::VecDeque, process::ExitCode, time::Duration};

use ac_config::Folders;
use ac_journal::{audit, audit::Entry};
use ac_protocol::frame::AuditHead;
use ac_terminal::{note, out, output, output::Format};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::Value;

use super::local;

const TAMPERED: u8 = 2;

#[derive(Args)]
pub struct Audit {
    #[command(subcommand)]
    action: Option<Action>,
    /// Show only events whose name starts with this, such as request.refused, job or policy
    #[arg(long)]
    event: Option<String>,
    /// Show only this verb, given by its name or by its MCP tool's name
    #[arg(long)]
    verb: Option<String>,
    /// Show only requests from this plugin
    #[arg(long, value_name = "ID")]
    plugin: Option<String>,
    /// Show only the request or job with this id
    #[arg(long)]
    id: Option<String>,
    /// Show only entries newer than this, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// How many of the newest entries to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Check the log's hash chain, and exit with 2 if the log has been tampered with
    Verify {
        /// Also check that the log contains this entry, as reported by `ac-agent console machines
        /// --json`
        #[arg(long, value_name = "SEQ:HASH", value_parser = parse_head)]
        head: Option<AuditHead>,
    },
}

impl Audit {
    pub async fn run(self, folders: &Folders) -> Result<ExitCode> {
        let log = audit::Audit::of(&folders.state);
        let Some(Action::Verify { head }) = &self.action else {
            return self.list(&log).map(|()| ExitCode::SUCCESS);
        };
        let reported = local::status(folders).await?.and_then(|daemon| daemon.reported_audit_head);
        let reported_audit_head: Vec<_> = reported.into_iter().chain(head.clone()).collect();
        let verdict = audit::verify(&log, &reported_audit_head);
        self.format.print(&verdict, |verdict| match (&verdict.fault, &verdict.head) {
            (Some(fault), _) => out!("The audit log has been tampered with: {fault}."),
            (None, Some(head)) => out!(
                "The chain of {} entries is whole, up to {}:{}.",
                verdict.entries,
                head.seq,
                head.hash
            ),
            (None, None) => out!("The audit log is empty."),
        })?;
        if verdict.fault.is_none() && reported_audit_head.is_empty() {
            note!(
                "entries removed from the end of the log can be detected only while the agent is connected to its console, or with --head"
            );
        }
        Ok(if verdict.fault.is_some() { TAMPERED.into() } else { ExitCode::SUCCESS })
    }

    fn list(&self, log: &audit::Audit) -> Result<()> {
        let spellings = self.verb.as_deref().map(spellings);
        let is_wanted = |entry: &Entry| {
            let verb = entry.detail["verb"].as_str().map(as_tool);
            self.wants(entry)
                && spellings.as_ref().is_none_or(|all| verb.is_some_and(|it| all.contains(&it)))
        };
        let mut newest = VecDeque::new();
        let mut matches = 0;
        for (_, line) in log.lines() {
            if let Some(entry) = Entry::parse(&line).filter(is_wanted) {
                matches += 1;
                newest.push_back((line, entry));
                newest.drain(..newest.len().saturating_sub(self.limit));
            }
        }
        if matches > newest.len() {
            note!("these are the newest {} of {matches} entries; -n gives more", newest.len());
        }
        if self.format.json {
            let entries: Vec<Value> =
                newest.iter().flat_map(|(line, _)| serde_json::from_slice(line)).collect();
            return output::json(&entries);
        }
        output::table(newest.into_iter().map(|(_, Entry { seq, at, event, detail, .. })| {
            [seq.to_string(), output::time(at), event, detail.to_string()]
        }))
    }

    fn wants(&self, Entry { at, event, detail, .. }: &Entry) -> bool {
        let has = |wanted: &Option<String>, keys: &[&str]| {
            wanted.iter().all(|it| keys.iter().any(|key| detail[key] == **it))
        };
        self.event.iter().all(|start| event.starts_with(&start.to_lowercase()))
            && has(&self.plugin, &["plugin"])
            && has(&self.id, &["id", "job"])
            && self
                .since
                .is_none_or(|age| i128::from(ac_os::now() - at) <= age.as_millis().cast_signed())
    }
}

/// Both names of a verb, since the log has whichever one the caller used.
fn spellings(name: &str) -> Vec<String> {
    match crate::verbs::built_in().get_for_mcp(name) {
        Ok(verb) => vec![as_tool(&verb.name), verb.tool.clone()],
        Err(_) => vec![as_tool(name)],
    }
}

/// The usual name of a verb's tool, an extension's included.
fn as_tool(verb: &str) -> String {
    verb.replace(':', "__").replace(['.', '-'], "_")
}

fn parse_head(text: &str) -> Result<AuditHead, &'static str> {
    let parsed = text
        .trim()
        .split_once(':')
        .and_then(|(seq, hash)| Some(AuditHead::new(seq.parse().ok()?, hash.to_lowercase())));
    parsed.ok_or("expected an entry's number, a colon and its hash")
}
