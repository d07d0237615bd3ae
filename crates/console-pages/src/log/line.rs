//! One line of a log as HTML, with marks where it matches the search, was masked or is cut.

use std::ops::Range;

use ac_console::services::logs::{
    layout::Remark,
    lines::fold_case,
    markers::Marker,
    terminal::{Line, Pen},
};
use maud::{Markup, html};

use super::{colours, sections::Sections};
use crate::components::{counted, time_of_day};

/// The rest of a longer line is shown when the line is chosen.
const MAX_SHOWN_CHARS: usize = 4000;
/// What a machine puts in the place of a secret.
const MASK: &str = "***";

pub struct Highlights {
    /// With its letter case folded.
    pub query: String,
    pub masks: bool,
    /// The line that is not cut.
    pub whole: Option<u64>,
}

pub fn render(line: &Line, sections: &Sections, highlights: &Highlights) -> Markup {
    let Line { number, remark, text, .. } = line;
    let section = sections.at(*number);
    let heads = section.filter(|it| it.header == *number);
    let ends = section.is_some_and(|it| it.has_end_marker && it.end == number + 1);
    let matches = find(text, &highlights.query);
    let prefix = if heads.is_some() || ends { Marker::prefix_len(text) } else { 0 };
    let start = if matches.first().is_some_and(|it| it.start < prefix) { 0 } else { prefix };
    let cut =
        text.char_indices().nth(MAX_SHOWN_CHARS).filter(|_| highlights.whole != Some(*number));
    let end = cut.map_or(text.len(), |(at, _)| at);
    let masks = if highlights.masks { masks(&text[..end]) } else { Vec::new() };
    let content = styled(line, start..end, &matches, &masks);
    let class = match remark {
        Some(Remark::Gap) => Some("gap"),
        Some(Remark::Notice) => Some("notice"),
        None => heads.map(|_| "header").or(ends.then_some("end")),
    };
    html! {
        div id={ "L" (number) } class=[class] {
            a href={ "#L" (number) } tabindex="-1" data-time=[line.time.map(time_of_day)] { (number) }
            span {
                @if let Some(section) = heads {
                    @let count = counted(section.end - number - 1 - u64::from(section.has_end_marker), "line");
                    button type="button" aria-expanded=(section.is_open) { span { (content) } " " small { (count) } }
                } @else {
                    @if *remark == Some(Remark::Gap) { strong { "Output is missing here: " } }
                    @if line.is_continuation { span.continued { "continued" } }
                    (content)
                }
                @if cut.is_some() {
                    a.cut href={ "#L" (number) } {
                        "Show " (counted(text[end..].chars().count() as u64, "more character"))
                        @if matches.last().is_some_and(|it| it.end > end) { ", with " mark { "a match" } }
                    }
                }
            }
        }
    }
}

/// A part of a line, split wherever its pen changes or a match or a mask starts or ends.
fn styled(
    line: &Line,
    part: Range<usize>,
    matches: &[Range<usize>],
    masks: &[Range<usize>],
) -> Markup {
    let edges = matches.iter().chain(masks).flat_map(|range| [range.start, range.end]);
    let edges = edges.chain(line.pens.iter().map(|pen| pen.0)).filter(|at| part.contains(at));
    let mut edges = Vec::from_iter(edges.chain([part.start, part.end]));
    edges.sort_unstable();
    edges.dedup();
    let covers = |ranges: &[Range<usize>], at: usize| {
        ranges.get(ranges.partition_point(|it| it.end <= at)).is_some_and(|it| it.start <= at)
    };
    html! {
        @for (&start, &end) in edges.iter().zip(&edges[1..]) {
            @let text = &line.text[start..end];
            @let pens = &line.pens[..line.pens.partition_point(|pen| pen.0 <= start)];
            @if covers(matches, start) { mark { (text) } }
            @else if covers(masks, start) { span.masked title="A secret may have been masked here" { (text) } }
            @else { (with_pen(text, &pens.last().map(|pen| pen.1).unwrap_or_default())) }
        }
    }
}

/// The pages' policy forbids inline styles, so the script applies the colours.
fn with_pen(text: &str, pen: &Pen) -> Markup {
    if pen.is_default() {
        return html! { (text) };
    }
    let [colour, background] = colours::of(pen);
    let styles = [
        ("bold", pen.is_bold()),
        ("italic", pen.is_italic()),
        ("underlined", pen.is_underline()),
        ("struck", pen.is_strikethrough()),
    ];
    let classes = Vec::from_iter(styles.iter().filter(|it| it.1).map(|it| it.0)).join(" ");
    let class = Some(classes).filter(|it| !it.is_empty());
    html! { span class=[class] data-fg=[colour] data-bg=[background] { (text) } }
}

/// Where `query` is in a text. Folding can change a character's length, so places are mapped back.
fn find(text: &str, query: &str) -> Vec<Range<usize>> {
    if query.is_empty() {
        return Vec::new();
    }
    let folded = fold_case(text);
    if !folded.contains(query) {
        return Vec::new();
    }
    let source = |(at, c): (usize, char)| {
        std::iter::repeat_n(at..at + c.len_utf8(), c.to_lowercase().map(char::len_utf8).sum())
    };
    let sources = Vec::from_iter(text.char_indices().flat_map(source));
    let place = |(at, _): (usize, _)| sources[at].start..sources[at + query.len() - 1].end;
    folded.match_indices(query).map(place).collect()
}

/// A longer row of asterisks is the program's own.
fn masks(text: &str) -> Vec<Range<usize>> {
    let places = text.match_indices(MASK).map(|(at, _)| at..at + MASK.len());
    places
        .filter(|it| !text[..it.start].ends_with('*') && !text[it.end..].starts_with('*'))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_and_masks_are_found_at_their_own_places() {
        let text = "İ GRÜN grün **** key=***";
        let texts =
            |places: Vec<Range<usize>>| Vec::from_iter(places.into_iter().map(|it| &text[it]));
        assert_eq!(texts(find(text, "grün")), ["GRÜN", "grün"]);
        assert_eq!(texts(find(text, "i")), ["İ"]);
        assert_eq!(Vec::from_iter(masks(text).iter().map(|it| it.end)), [text.len()]);
    }
}
