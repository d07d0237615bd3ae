//! A bar for each day, and the same values as a table.

use ac_protocol::coding::Usage;
use maud::{Markup, html};

use crate::components::{self, number};

/// The axis has this many steps above zero.
const STEPS: u64 = 4;
const MAX_DAY_LABELS: usize = 7;
const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Cost,
    Tokens,
}

impl Measure {
    const ALL: [(Self, &str); 2] = [(Self::Cost, "Cost"), (Self::Tokens, "Tokens")];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().map(|it| it.0).find(|it| it.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Cost => "cost",
            Self::Tokens => "tokens",
        }
    }

    pub fn of(self, usage: &Usage) -> u64 {
        match self {
            Self::Cost => usage.micro_usd,
            Self::Tokens => usage.tokens(),
        }
    }

    /// A round value, in few characters.
    fn label(self, value: u64) -> String {
        let value = value as f64;
        match self {
            Self::Cost if value > 0.0 && value < 1e6 && value % 1e4 == 0.0 => {
                format!("${:.2}", value / 1e6)
            }
            Self::Cost if value % 1e6 == 5e5 => format!("${:.2}", value / 1e6),
            Self::Cost => format!("${}", value / 1e6),
            Self::Tokens => [(1e9, "B"), (1e6, "M"), (1e3, "k")]
                .into_iter()
                .find(|(size, _)| value >= *size)
                .map_or(value.to_string(), |(size, unit)| format!("{}{unit}", value / size)),
        }
    }
}

/// `series` has each day as `2026-01-31`. `href` gives the address of the chart of a measure.
pub fn render(
    series: &[(&str, Usage)],
    measure: Measure,
    href: impl Fn(Measure) -> String,
) -> Markup {
    let step = step(series.iter().map(|(_, usage)| measure.of(usage)).max().unwrap_or(0));
    let top = step.saturating_mul(STEPS);
    let percent = |value: f64| format!("{value:.2}%");
    let slot = 100.0 / series.len() as f64;
    let x = |index: usize, part: f64| percent(slot * (index as f64 + part));
    let lacks_price = |usage: &Usage| measure == Measure::Cost && usage.unpriced_requests > 0;
    let labelled = series.iter().enumerate().rev().step_by(series.len().div_ceil(MAX_DAY_LABELS));
    let used = || series.iter().enumerate().filter(|(_, (_, usage))| *usage != Usage::default());
    html! {
        figure.card.chart {
            figcaption {
                h2 { "By day" }
                nav.actions aria-label="What the chart shows" { @for (it, label) in Measure::ALL {
                    a.button.small href=(href(it)) aria-current=[(it == measure).then_some("true")] { (label) }
                } }
            }
            div.plot role="img" aria-label={ "A bar chart of " (measure.name()) " by day. The table below has its values." } {
                div.levels { @for level in (0..=STEPS).rev() { span { (measure.label(step.saturating_mul(level))) } } }
                svg {
                    @for level in 0..=STEPS { @let y = percent((100 * level / STEPS) as f64); line x1="0" x2="100%" y1=(y) y2=(y) {} }
                    @for (index, (day, usage)) in used() {
                        @let value = measure.of(usage);
                        @let height = if value == 0 { 0.0 } else { (100.0 * value as f64 / top as f64).max(1.0) };
                        g {
                            title { (short(day)) ": " (components::cost_text(usage)) ", " (components::counted(usage.tokens(), "token")) }
                            rect.slot x=(x(index, 0.0)) width=(percent(slot)) height="100%" {}
                            rect.value x=(x(index, 0.15)) width=(percent(slot * 0.7)) y=(percent(100.0 - height)) height=(percent(height)) rx="2" {}
                            @if lacks_price(usage) { circle.unpriced cx=(x(index, 0.5)) cy=(percent(96.0 - height)) r="2.5" {} }
                        }
                    }
                }
                svg.days { @for (index, (day, _)) in labelled { text x=(x(index, 0.5)) y="12" text-anchor="middle" { (short(day)) } } }
            }
            p.sub { "Days are in UTC."
                @if series.iter().any(|(_, usage)| lacks_price(usage)) { " A dot marks a day with unpriced requests, which its bar leaves out." } }
            details.figures {
                summary { "Show as a table" }
                (components::table(&["Day", "Requests", "Tokens", "Cost"], html! { @for (_, (day, usage)) in used().rev() {
                    tr {
                        td.main { time datetime=(day) { (short(day)) } }
                        td data-label="Requests" { (number(usage.requests)) }
                        td data-label="Tokens" { (number(usage.tokens())) }
                        td data-label="Cost" { div { (super::cost(usage)) } }
                    }
                } }))
            }
        }
    }
}

/// The smallest round step with which the axis reaches `peak`.
fn step(peak: u64) -> u64 {
    let mut round = (0..=u64::MAX.ilog10())
        .flat_map(|power| [1, 2, 5].map(|digit: u64| digit.saturating_mul(10u64.pow(power))));
    round.find(|step| step.saturating_mul(STEPS) >= peak).unwrap_or(u64::MAX)
}

/// Such as "Jan 31".
fn short(day: &str) -> String {
    let parts = Vec::from_iter(day.split('-').filter_map(|part| part.parse::<usize>().ok()));
    match parts[..] {
        [_, month @ 1..=12, day] => format!("{} {day}", MONTHS[month - 1]),
        _ => day.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_has_round_steps_that_reach_the_highest_day() {
        assert_eq!([0, 4, 5, 17_300_000, 20_000_001].map(step), [1, 1, 2, 5_000_000, 10_000_000]);
        assert_eq!(step(u64::MAX).saturating_mul(STEPS), u64::MAX);
        let costs = [0, 2000, 200_000, 1_500_000, 5_000_000].map(|it| Measure::Cost.label(it));
        assert_eq!(costs, ["$0", "$0.002", "$0.20", "$1.50", "$5"]);
        assert_eq!(
            [500, 1500, 20_000_000].map(|it| Measure::Tokens.label(it)),
            ["500", "1.5k", "20M"]
        );
        assert_eq!(short("2026-01-09"), "Jan 9");
    }
}
