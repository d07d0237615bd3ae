//! Renders the results of scans and of the preflight check.

use maud::{Markup, html};
use serde_json::Value;

use super::{items, text};
use crate::components::{self, badge};

const MAX_ROWS: usize = 200;

/// How one kind of scan is drawn: as a table, with a bar for one of its columns.
pub struct Scan {
    pub kind: &'static str,
    pub title: &'static str,
    /// The field that holds the rows. A row with `tools` stands for those.
    rows: &'static str,
    /// Headings and fields.
    columns: &'static [(&'static str, &'static str)],
    bar: Option<Bar>,
}

struct Bar {
    heading: &'static str,
    field: &'static str,
    /// What fills the bar, unless a row has more.
    full: f64,
    /// Describes the value, which is of this row.
    show: fn(f64, &Value) -> String,
}

pub static SCANS: [Scan; 4] = [
    Scan {
        kind: "context-pressure",
        title: "Context pressure",
        rows: "sessions",
        columns: &[
            ("Folder", "cwd"),
            ("Model", "model"),
            ("Messages", "messages"),
            ("Compactions", "compactions"),
            ("Peak tokens", "peakTokens"),
        ],
        bar: Some(Bar {
            heading: "Peak of the window",
            field: "peakPercent",
            full: 100.0,
            show: |it, _| format!("{it:.0}%"),
        }),
    },
    Scan {
        kind: "subagent-cost",
        title: "Subagent cost",
        rows: "subagents",
        columns: &[
            ("Folder", "cwd"),
            ("Type", "agentType"),
            ("Models", "models"),
            ("Messages", "messages"),
        ],
        bar: Some(Bar {
            heading: "Cost at list prices",
            field: "costUsd",
            full: 0.0,
            show: subagent_cost,
        }),
    },
    Scan {
        kind: "memory-footprint",
        title: "Memory footprint",
        rows: "repos",
        columns: &[("Repository", "name"), ("Its own tokens", "tokens")],
        bar: Some(Bar {
            heading: "Tokens in each session",
            field: "sessionTokens",
            full: 0.0,
            show: |it, _| components::number(it as u64),
        }),
    },
    Scan {
        kind: "toolchain-inventory",
        title: "Toolchain",
        rows: "sides",
        columns: &[
            ("Tool", "name"),
            ("Category", "category"),
            ("Version", "version"),
            ("Path", "path"),
        ],
        bar: None,
    },
];

impl Scan {
    pub fn render(&self, payload: &Value) -> Markup {
        let rows = items(&payload[self.rows])
            .iter()
            .flat_map(|row| row.get("tools").map_or(std::slice::from_ref(row), items));
        let size = |row: &Value| self.bar.as_ref().and_then(|bar| row[bar.field].as_f64());
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by(|a, b| size(b).unwrap_or(0.0).total_cmp(&size(a).unwrap_or(0.0)));
        let largest = rows.first().and_then(|row| size(row)).unwrap_or(0.0);
        let heads: Vec<_> = self
            .columns
            .iter()
            .map(|(head, _)| *head)
            .chain(self.bar.as_ref().map(|bar| bar.heading))
            .collect();
        let body = html! {
            @for row in rows.iter().take(MAX_ROWS) {
                tr {
                    @for (head, field) in self.columns { td data-label=(head) { (cell(&row[field])) } }
                    @if let Some(bar) = &self.bar {
                        td data-label=(bar.heading) {
                            @if let Some(size) = size(row) {
                                div.bar {
                                    svg aria-hidden="true" { rect.track width="100%" height="100%" rx="3" {} rect width={ (format!("{:.1}%", 100.0 * size / largest.max(bar.full).max(f64::MIN_POSITIVE))) } height="100%" rx="3" {} }
                                    span { ((bar.show)(size, row)) }
                                }
                            } @else { span.muted { "unknown" } }
                        }
                    }
                }
            }
        };
        html! {
            h3 { (self.title) }
            @if rows.is_empty() { p.muted { "The scan found nothing. " (text(&payload["reason"])) } } @else { (components::table(&heads, body)) }
            @if rows.len() > MAX_ROWS { p.muted { "These are the first " (MAX_ROWS) " of " (components::number(rows.len() as u64)) "." } }
            @if let [first, ..] = items(&payload["unreadable"]) {
                p.note { (components::counted(items(&payload["unreadable"]).len() as u64, "file")) " could not be read, such as " (text(&first["path"])) ": " (text(&first["error"])) }
            }
        }
    }
}

pub fn preflight(report: &Value) -> Markup {
    let rows = html! {
        @for row in items(&report["rows"]) {
            @let tone = match text(&row["status"]) { "ok" => "good", _ if row["required"] == true => "bad", _ => "" };
            tr {
                td.main { strong { (text(&row["label"])) } div.sub { (text(&row["why"])) } }
                td data-label="State" { div { (badge(tone, text(&row["status"]))) div.sub { (text(&row["detail"])) } } }
                td data-label="Version" { div { (text(&row["version"])) div.sub { (text(&row["path"])) } } }
            }
        }
    };
    html! { h3 { "Installed programs" } (components::table(&["Program", "State", "Version"], rows)) }
}

/// The scan's cost leaves out the tokens of models that have no price.
fn subagent_cost(dollars: f64, row: &Value) -> String {
    let priced = components::dollars((dollars * 1e6).round() as u64);
    match row["unpricedTokens"].as_u64().unwrap_or(0) {
        0 => priced,
        _ if dollars == 0.0 => "unpriced".into(),
        tokens => format!("{priced} + {}", components::counted(tokens, "unpriced token")),
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::Array(all) => all.iter().map(cell).collect::<Vec<_>>().join(", "),
        value => value.as_u64().map_or_else(|| text(value).into(), components::number),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_subagent_on_a_model_with_no_price_is_not_shown_as_free() {
        let shown = |dollars, tokens| subagent_cost(dollars, &json!({ "unpricedTokens": tokens }));
        assert_eq!(
            [shown(0.0, 9), shown(1.5, 9), shown(1.5, 0)],
            ["unpriced", "$1.50 + 9 unpriced tokens", "$1.50"]
        );
    }
}
