//! `console usage`: the tokens that coding jobs have used, and their cost.

use ac_console_api::{LimitRow, UsageReport, UsageRow};
use ac_protocol::coding::Usage as TokenUsage;
use ac_terminal::{job_summary, note, out, output, output::Format};
use anyhow::Result;
use clap::Args;
use serde_json::json;

use crate::client::{Client, query};

#[derive(Args)]
pub struct Usage {
    /// Group by any of day, machine, repo, agent, runtime, model and person [default: day,repo,runtime,model]
    #[arg(long, value_name = "WHAT,...")]
    by: Option<String>,
    /// Count only from this day on, in UTC, such as 2026-01-31
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// Count only the jobs of the machine with this name or id
    #[arg(long)]
    machine: Option<String>,
    /// Recalculate the totals from the jobs' logs first
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    format: Format,
}

impl Usage {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        let query = query([("by", self.by), ("since", self.since), ("machine", self.machine)]);
        let report: UsageReport = if self.rebuild {
            client.post(&format!("usage/rebuild?{query}"), &json!({})).await?
        } else {
            client.get(&format!("usage?{query}")).await?
        };
        self.format.print(&report, print)
    }
}

fn print(UsageReport { rows, total, limits }: &UsageReport) -> Result<()> {
    let line = |[day, machine, repo, agent, runtime, model, person]: [String; 7],
                usage: &TokenUsage| {
        let counts = [
            usage.requests,
            usage.input_tokens,
            usage.output_tokens,
            usage.cache_read_tokens,
            usage.cache_write_tokens,
        ];
        let [requests, input, output, read, written] = counts.map(|count| count.to_string());
        [
            day,
            machine,
            repo,
            agent,
            runtime,
            model,
            person,
            requests,
            input,
            output,
            read,
            written,
            job_summary::cost(usage),
        ]
    };
    let key = |row: &UsageRow| {
        [&row.day, &row.machine, &row.repo, &row.agent, &row.runtime, &row.model, &row.person]
            .map(Clone::clone)
    };
    let is_shown = rows.first().map(key).unwrap_or_default().map(|it| it.is_some());
    let mut heads = [
        "DAY",
        "MACHINE",
        "REPO",
        "AGENT",
        "RUNTIME",
        "MODEL",
        "PERSON",
        "REQUESTS",
        "INPUT",
        "OUTPUT",
        "CACHE READ",
        "CACHE WRITE",
        "COST",
    ]
    .map(String::from);
    for (head, is_shown) in heads.iter_mut().zip(is_shown) {
        if !is_shown {
            head.clear();
        }
    }
    let mut sum = <[String; 7]>::default();
    sum[is_shown.iter().position(|&it| it).unwrap_or(0)] = "total".into();
    let named = |name: Option<String>| {
        name.map(|name| if name.is_empty() { "-".into() } else { name }).unwrap_or_default()
    };
    let lines = rows.iter().map(|row| line(key(row).map(named), &row.usage));
    output::table([heads].into_iter().chain(lines).chain([line(sum, total)]))?;
    if total.estimated_micro_usd > 0 {
        note!("~ marks a cost that is estimated from a price list");
    }
    limits.iter().try_for_each(|LimitRow { machine, runtime, limit }| {
        let used =
            limit.used_percent.map(|percent| format!(", {percent}% used")).unwrap_or_default();
        let renewed = limit
            .resets_at
            .map(|at| format!(", renewed at {}", output::time(at)))
            .unwrap_or_default();
        out!(
            "{runtime} on {machine}, as of {}: limit {}{used}{renewed}",
            output::time(limit.at),
            limit.name
        )
    })
}
