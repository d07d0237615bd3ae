//! The page of tokens and costs: by day, and by agent, model, machine, person and repository.

mod chart;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use ac_console_api::{LimitRow, Role, UsageQuery, UsageReport, UsageRow};
use ac_console_store::now;
use ac_protocol::coding::Usage;
use maud::{Markup, html};
use serde::Deserialize;

use self::chart::Measure;
use crate::{
    Page, PageRequest,
    components::{self, counted, number},
    layout::PageQuery,
};

const PERIODS: [u16; 3] = [7, 30, 90];
const DEFAULT_DAYS: u16 = 30;
const DAY_MILLIS: i64 = 24 * 3600 * 1000;
/// The smaller ones share one more row.
const MAX_ROWS: usize = 20;
const MAX_OPTIONS: usize = 1000;

/// What usage is broken down and filtered by.
struct Dimension {
    /// In the address.
    field: &'static str,
    label: &'static str,
    of: fn(&UsageRow) -> &Option<String>,
}

const DIMENSIONS: [Dimension; 5] = [
    Dimension { field: "agent", label: "Agent", of: |row| &row.agent },
    Dimension { field: "model", label: "Model", of: |row| &row.model },
    Dimension { field: "machine", label: "Machine", of: |row| &row.machine },
    Dimension { field: "person", label: "Person", of: |row| &row.person },
    Dimension { field: "repo", label: "Repository", of: |row| &row.repo },
];

/// The page's address. What cannot be read in it counts as the default.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub struct Params(BTreeMap<String, String>);

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    let count = params.get("days").and_then(|days| days.parse().ok());
    let count = count.filter(|days| PERIODS.contains(days)).unwrap_or(DEFAULT_DAYS);
    let today = now();
    let day = |ago| format!("{:.10}", components::rfc3339(today - i64::from(ago) * DAY_MILLIS));
    let days = Vec::from_iter((0..count).rev().map(day));
    let by = Some("day,agent,model,machine,person,repo".into());
    let query = UsageQuery { by, since: days.first().cloned(), machine: None };
    let UsageReport { rows: all, limits, .. } = request.app.usage.report(query).await?;

    let rows = Vec::from_iter(all.iter().filter(|row| params.admits(row)));
    let total = sum(rows.iter().map(|row| row.usage));
    let daily = sums(&rows, |row| &row.day);
    let series = days.iter().map(|day| (&**day, daily.get(&**day).copied().unwrap_or_default()));
    let by_default = if total.micro_usd > 0 { Measure::Cost } else { Measure::Tokens };
    let measure = params.get("chart").and_then(Measure::parse).unwrap_or(by_default);
    let is_filtered = DIMENSIONS.iter().any(|it| params.get(it.field).is_some());
    let unfiltered = DIMENSIONS.iter().fold(params.clone(), |rest, it| rest.with(it.field, None));
    let is_on_machine = |row: &&LimitRow| params.get("machine").is_none_or(|it| it == row.machine);
    let limits = Vec::from_iter(limits.iter().filter(is_on_machine));
    let content = html! {
        div.heading {
            h1 { "Usage" }
            nav.actions aria-label="Period" { @for days in PERIODS {
                a.button href=(params.with("days", Some(&days.to_string())).href()) aria-current=[(days == count).then_some("true")] { (days) " days" }
            } }
        }
        @if is_filtered || !all.is_empty() {
            form.filters.usage-filters action="usage" {
                @for field in ["days", "chart"] { @if let Some(value) = params.get(field) { input type="hidden" name=(field) value=(value); } }
                @for dimension in &DIMENSIONS { (menu(dimension, &all, &params)) }
                button { "Filter" }
                @if is_filtered { a.button href=(unfiltered.href()) { "Clear" } }
            }
        }
        @if rows.is_empty() && is_filtered {
            (components::empty(&format!("Nothing in these {count} days matches the filters."), html! { a href=(unfiltered.href()) { "Show all usage" } ", or choose a longer period." }))
        } @else if rows.is_empty() {
            (components::empty(&format!("No coding job has used a model in these {count} days."), html! {
                @if request.may(Role::Operator) { a href="new" { "Start a coding job" } ", and its tokens and cost will appear here." }
                @else { "Tokens and cost will appear here once an operator starts a " a href="conversations" { "conversation" } "." }
            }))
        } @else {
            (totals(&total))
            (chart::render(&Vec::from_iter(series), measure, |it| params.with("chart", Some(it.name())).href()))
            @for dimension in &DIMENSIONS { (breakdown(dimension, &rows, measure, &params)) }
        }
        @if !limits.is_empty() {
            section.card { h2 { "Provider limits" } (components::table(&["Limit", "Used", "Resets", "Reported"], html! { @for row in limits { (limit(row)) } })) }
        }
    };
    request.page("Usage", "Usage", content).await
}

impl Params {
    fn get(&self, field: &str) -> Option<&str> {
        self.0.get(field).map(String::as_str)
    }

    fn with(&self, field: &str, value: Option<&str>) -> Self {
        let mut fields = self.0.clone();
        fields.remove(field);
        fields.extend(value.map(|value| (field.into(), value.into())));
        Self(fields)
    }

    fn href(&self) -> String {
        let fields = self.0.iter().map(|(field, value)| (&**field, Some(&**value)));
        components::href("usage", &Vec::from_iter(fields))
    }

    fn admits(&self, row: &UsageRow) -> bool {
        let matches = |it: &Dimension, wanted| (it.of)(row).as_deref() == Some(wanted);
        DIMENSIONS.iter().all(|it| self.get(it.field).is_none_or(|wanted| matches(it, wanted)))
    }
}

fn menu(dimension: &Dimension, rows: &[UsageRow], params: &Params) -> Markup {
    let chosen = params.get(dimension.field);
    let names = rows.iter().filter_map(|row| (dimension.of)(row).as_deref());
    let names = BTreeSet::from_iter(names.filter(|name| !name.is_empty()));
    let names = BTreeSet::from_iter(names.into_iter().take(MAX_OPTIONS).chain(chosen));
    html! {
        label { (dimension.label)
            select name=(dimension.field) {
                option value="" { "All" }
                @for name in names { option value=(name) selected[Some(name) == chosen] { (name) } }
            }
        }
    }
}

fn totals(total: &Usage) -> Markup {
    html! {
        section.card aria-label="Totals" {
            dl.facts.large {
                div { dt { "Cost" } dd { (cost(total)) } }
                div { dt { "Tokens" } dd { (number(total.tokens())) } }
                div { dt { "Requests" } dd { (number(total.requests)) } }
            }
            @if total.estimated_micro_usd > 0 {
                p.sub { "~ marks an estimate. " (components::dollars(total.estimated_micro_usd)) " of the cost was worked out from a price list, and may differ from the bill." }
            }
            @if total.unpriced_requests > 0 {
                p.sub { "The cost leaves out " (counted(total.unpriced_requests.unsigned_abs(), "request")) " with no known price. A machine's owner can set a model's prices under " code { "scans.models" } " in " code { "agent.toml" } "." }
            }
        }
    }
}

fn breakdown(
    dimension: &Dimension,
    rows: &[&UsageRow],
    measure: Measure,
    params: &Params,
) -> Markup {
    let mut sums = Vec::from_iter(sums(rows, dimension.of));
    sums.sort_by_key(|(_, usage)| Reverse((measure.of(usage), usage.tokens())));
    let whole = measure.of(&sum(sums.iter().map(|it| it.1))).max(1);
    let others = sums.split_off(sums.len().min(MAX_ROWS));
    let line = |name: Markup, usage: &Usage| {
        let share = 100.0 * measure.of(usage) as f64 / whole as f64;
        let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
        let is_unknown = measure.of(usage) == 0 && usage.unpriced_requests > 0;
        html! {
            tr {
                td.main { (name) }
                td data-label="Share" { @if !is_unknown { div.bar {
                    (format!("{share:.0}%"))
                    svg aria-hidden="true" { rect.track width="100%" height="100%" rx="3" {} rect width=(format!("{share:.1}%")) height="100%" rx="3" {} }
                } } }
                @for (label, count) in [("Requests", usage.requests), ("Input", usage.input_tokens), ("Cached", cached), ("Output", usage.output_tokens)] {
                    td.tight data-label=(label) { (number(count)) }
                }
                td.tight data-label="Cost" { div { (cost(usage)) } }
            }
        }
    };
    let lines = html! {
        @for (name, usage) in &sums {
            (line(html! { @if name.is_empty() { span.muted { "None" } } @else { a href=(params.with(dimension.field, Some(name)).href()) { (name) } } }, usage))
        }
        @if !others.is_empty() { (line(html! { span.muted { (counted(others.len() as u64, "other")) } }, &sum(others.iter().map(|it| it.1)))) }
    };
    let share = format!("Share of {}", measure.name());
    html! {
        section.card.figures id={ "by-" (dimension.field) } {
            h2 { "By " (dimension.label.to_lowercase()) }
            (components::table(&[dimension.label, &share, "Requests", "Input", "Cached", "Output", "Cost"], lines))
        }
    }
}

/// A cost, with its unpriced requests on a line of their own.
fn cost(usage: &Usage) -> Markup {
    let mut priced = *usage;
    priced.unpriced_requests = 0;
    html! {
        @if usage.unpriced_requests <= 0 { (components::cost(usage)) }
        @else if usage.micro_usd == 0 { "unpriced" }
        @else { (components::cost(&priced)) div.sub { "+ " (number(usage.unpriced_requests.unsigned_abs())) " unpriced" } }
    }
}

fn sums<'a>(
    rows: &[&'a UsageRow],
    key: fn(&UsageRow) -> &Option<String>,
) -> BTreeMap<&'a str, Usage> {
    let mut sums = BTreeMap::<_, Usage>::new();
    for row in rows {
        *sums.entry(key(row).as_deref().unwrap_or_default()).or_default() += row.usage;
    }
    sums
}

fn sum(parts: impl Iterator<Item = Usage>) -> Usage {
    let mut total = Usage::default();
    parts.for_each(|part| total += part);
    total
}

fn limit(LimitRow { machine, runtime, limit }: &LimitRow) -> Markup {
    html! {
        tr {
            td.main { strong { (limit.name.replace('_', " ")) } div.sub { (runtime) " on " (machine) } }
            td data-label="Used" { @if let Some(percent) = limit.used_percent { (percent) "%" } }
            td data-label="Resets" { @if let Some(at) = limit.resets_at { (components::relative_time(at)) } }
            td data-label="Reported" { (components::relative_time(limit.at)) }
        }
    }
}
