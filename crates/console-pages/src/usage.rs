//! The page of tokens and costs, with its charts.

use ac_console_api::{LimitRow, UsageQuery, UsageReport, UsageRow};
use ac_console_store::now;
use ac_protocol::coding::Usage;
use maud::{Markup, html};
use serde::Deserialize;

use crate::{Page, PageRequest, components, layout::PageQuery};

const PERIODS: [u16; 3] = [7, 30, 90];
const DAY_MILLIS: i64 = 24 * 3600 * 1000;
const MAX_ROWS: usize = 200;

#[derive(Deserialize)]
pub struct Params {
    days: Option<u16>,
}

pub async fn show(request: PageRequest, PageQuery(span): PageQuery<Params>) -> Page {
    let count = span.days.filter(|days| PERIODS.contains(days)).unwrap_or(PERIODS[1]);
    let days: Vec<_> = (0..count)
        .rev()
        .map(|ago| format!("{:.10}", components::rfc3339(now() - i64::from(ago) * DAY_MILLIS)))
        .collect();
    let query =
        |by: &str| UsageQuery { by: Some(by.into()), since: days.first().cloned(), machine: None };
    let daily = request.app.usage.report(query("day")).await?.rows;
    let UsageReport { mut rows, total, limits } =
        request.app.usage.report(query("repo,runtime,model")).await?;
    let usage_of = |day: &String| {
        daily
            .iter()
            .find(|row| row.day.as_ref() == Some(day))
            .map(|row| row.usage)
            .unwrap_or_default()
    };
    let series: Vec<_> = days.iter().map(|day| (&**day, usage_of(day))).collect();
    rows.sort_by_key(|row| std::cmp::Reverse((row.usage.micro_usd, row.usage.tokens())));
    let content = html! {
        div.heading {
            h1 { "Usage" }
            nav.actions aria-label="Period" { @for days in PERIODS { a.button href={ "usage?days=" (days) } aria-current=[(days == count).then_some("true")] { (days) " days" } } }
        }
        @if rows.is_empty() { p.empty { "No coding job has used a model in these " (count) " days." } } @else {
            section.card aria-label="Totals" {
                dl.facts.large {
                    div { dt { "Cost" } dd { (components::cost(&total)) } }
                    div { dt { "Tokens" } dd { (components::number(total.tokens())) } }
                    div { dt { "Requests" } dd { (components::number(total.requests)) } }
                }
            }
            div.pair {
                (chart("Cost by day", &series, |usage| usage.micro_usd, components::cost_text))
                (chart("Tokens by day", &series, Usage::tokens, |usage| components::number(usage.tokens())))
            }
            div.card.flush { (components::table(&["Model", "Repository", "Requests", "Input", "Cached", "Output", "Cost"], html! { @for row in rows.iter().take(MAX_ROWS) { (line(row)) } })) }
            p.muted { "Days are in UTC. ~ marks a cost that a machine worked out from its own price list."
                @if total.unpriced_requests > 0 { " The bars of cost leave out " (components::counted(total.unpriced_requests.unsigned_abs(), "unpriced request")) "." } }
        }
        @if !limits.is_empty() {
            section.card { h2 { "Provider limits" } (components::table(&["Limit", "Used", "Renewed", "Reported"], html! { @for row in &limits { (limit(row)) } })) }
        }
    };
    request.page("Usage", "Usage", content).await
}

fn chart(
    title: &str,
    series: &[(&str, Usage)],
    measure: fn(&Usage) -> u64,
    show: fn(&Usage) -> String,
) -> Markup {
    // Among equals it is a day with use, so that a chart of unpriced use does not say zero.
    let highest = series.iter().max_by_key(|(_, usage)| (measure(usage), usage.requests));
    let (peak_day, peak_usage) = highest.copied().unwrap_or_default();
    let peak = measure(&peak_usage);
    let percent = |value: f64| format!("{value:.2}%");
    let slot = 100.0 / series.len() as f64;
    html! {
        figure.card.chart {
            figcaption { strong { (title) } span.muted { "highest: " (show(&peak_usage)) ", on " (peak_day) } }
            svg role="img" aria-label={ (title) ", as bars" } {
                @for level in ["0%", "50%", "100%"] { line x1="0" x2="100%" y1=(level) y2=(level) {} }
                @for (index, (day, usage)) in series.iter().enumerate().filter(|(_, (_, usage))| measure(usage) > 0) {
                    @let height = (100.0 * measure(usage) as f64 / peak as f64).max(1.0);
                    rect x=(percent(slot * (index as f64 + 0.15))) width=(percent(slot * 0.7)) y=(percent(100.0 - height)) height=(percent(height)) rx="2" {
                        title { (day) ": " (show(usage)) }
                    }
                }
            }
            div.axis { @for (day, _) in series.first().into_iter().chain(series.last()) { span { (day) } } }
        }
    }
}

fn line(UsageRow { repo, runtime, model, usage, .. }: &UsageRow) -> Markup {
    let [repo, runtime, model] = [repo, runtime, model]
        .map(|name| name.as_deref().filter(|name| !name.is_empty()).unwrap_or("–"));
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    html! {
        tr {
            td.main { strong { (model) } div.sub { (runtime) } }
            td data-label="Repository" { (repo) }
            @for (label, count) in [("Requests", usage.requests), ("Input", usage.input_tokens), ("Cached", cached), ("Output", usage.output_tokens)] {
                td.tight data-label=(label) { (components::number(count)) }
            }
            td.tight data-label="Cost" { div { (components::cost(usage)) } }
        }
    }
}

fn limit(LimitRow { machine, runtime, limit }: &LimitRow) -> Markup {
    html! {
        tr {
            td.main { strong { (limit.name.replace('_', " ")) } div.sub { (runtime) " on " (machine) } }
            td data-label="Used" { @if let Some(percent) = limit.used_percent { (percent) "%" } }
            td data-label="Renewed" { @if let Some(at) = limit.resets_at { (components::relative_time(at)) } }
            td data-label="Reported" { (components::relative_time(limit.at)) }
        }
    }
}
