//! Decides which of a log's lines are folded away. Lines are numbered from 1.

use std::{collections::BTreeMap, fmt, ops::Range};

use ac_console::services::logs::markers::Marker;

/// What the reader has opened and closed. In an address, `closed,12,-40` closes all sections, then
/// opens the one at line 12 and closes the one at line 40.
#[derive(Default)]
pub struct Folds {
    are_all_open: Option<bool>,
    is_open: BTreeMap<u64, bool>,
}

pub struct Sections {
    sections: Vec<Section>,
    lines: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Section {
    pub header: u64,
    /// The first line after it.
    pub end: u64,
    /// Its last line only says that it ends.
    pub has_end_marker: bool,
    pub is_open: bool,
}

impl Folds {
    /// Ignores what it cannot read.
    pub fn parse(text: &str) -> Self {
        let mut folds = Self::default();
        for word in text.split(',') {
            if let Ok(line) = word.parse::<i64>() {
                folds.is_open.insert(line.unsigned_abs(), line > 0);
            } else if let "open" | "closed" = word {
                folds.are_all_open = Some(word == "open");
            }
        }
        folds
    }

    pub fn open(&mut self, header: u64) {
        self.is_open.insert(header, true);
    }
}

impl fmt::Display for Folds {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let all = self.are_all_open.map(|is_open| if is_open { "open" } else { "closed" }.into());
        let each = (self.is_open.iter())
            .map(|(line, &is_open)| format!("{}{line}", if is_open { "" } else { "-" }));
        f.write_str(&Vec::from_iter(all.into_iter().chain(each)).join(","))
    }
}

impl Sections {
    /// A section folds by itself only if it ended before the last of the `seen` lines that the log
    /// had when the page was opened. So nothing folds under a reader, and the log's end is shown.
    pub fn new(markers: &[(u64, Marker)], lines: u64, seen: u64, folds: &Folds) -> Self {
        let mut sections = Vec::new();
        for (index, &(header, kind)) in markers.iter().enumerate() {
            if !matches!(kind, Marker::Folded | Marker::Open) {
                continue;
            }
            let later = &markers[index + 1..];
            let unfolds = later.iter().take_while(|it| it.1 == Marker::Unfold).count();
            let (ended_by, next) = later.get(unfolds).copied().unwrap_or((lines + 1, Marker::Open));
            let has_end_marker = next == Marker::End;
            let by_default = kind == Marker::Open || unfolds > 0 || ended_by >= seen;
            let chosen = folds.is_open.get(&header).copied();
            let as_all = folds.are_all_open.filter(|_| header <= seen);
            let is_open = chosen.or(as_all).unwrap_or(by_default);
            let end = ended_by + u64::from(has_end_marker);
            sections.push(Section { header, end, has_end_marker, is_open });
        }
        Self { sections, lines }
    }

    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// The section that a line is in, or is the header of.
    pub fn at(&self, line: u64) -> Option<Section> {
        self.sections.get(self.index_at(line)?).copied()
    }

    /// Opens the section that hides a line, and returns its header.
    pub fn open_at(&mut self, line: u64) -> Option<u64> {
        let index = self.index_at(line)?;
        let section = &mut self.sections[index];
        let is_hidden = !section.is_open && line != section.header;
        section.is_open |= is_hidden;
        is_hidden.then_some(section.header)
    }

    /// How many of the lines before one are shown.
    pub fn shown_before(&self, line: u64) -> u64 {
        self.stretches().map(|range| range.end.min(line).saturating_sub(range.start)).sum()
    }

    /// Up to `count` of the shown lines, after the first `skip`.
    pub fn shown(&self, mut skip: u64, mut count: u64) -> Vec<Range<u64>> {
        let cut = |range: Range<u64>| {
            let start = range.end.min(range.start + skip);
            let end = range.end.min(start + count);
            skip -= start - range.start;
            count -= end - start;
            start..end
        };
        self.stretches().map(cut).filter(|range| !range.is_empty()).collect()
    }

    fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        let closed = || self.sections.iter().filter(|section| !section.is_open);
        let starts = [1].into_iter().chain(closed().map(|section| section.end));
        let ends = closed().map(|section| section.header + 1).chain([self.lines + 1]);
        starts.zip(ends).map(|(start, end)| start..end)
    }

    fn index_at(&self, line: u64) -> Option<usize> {
        let index = self.sections.partition_point(|it| it.header <= line).checked_sub(1)?;
        (line < self.sections[index].end).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use Marker::*;

    use super::*;

    const MARKERS: [(u64, Marker); 7] =
        [(3, Folded), (9, End), (12, Open), (20, Folded), (25, Unfold), (30, Folded), (40, Folded)];

    fn sections(seen: u64, folds: &str) -> Sections {
        Sections::new(&MARKERS, 50, seen, &Folds::parse(folds))
    }

    #[test]
    fn only_what_had_ended_folds_by_itself_and_the_reader_decides_over_that() {
        let shown = |seen, folds| sections(seen, folds).shown(0, 200);
        assert_eq!(shown(50, "junk"), [1..4, 10..31, 40..51]);
        assert_eq!(shown(35, ""), [1..4, 10..51]);
        assert_eq!(shown(50, "open,-12"), [1..13, 20..51]);
        assert_eq!(shown(50, "closed,3"), [1..13, 20..21, 30..31, 40..41]);
        assert_eq!(Folds::parse("-40,closed,3,40").to_string(), "closed,3,40");
    }

    #[test]
    fn a_chunk_counts_only_shown_lines_and_a_link_opens_its_section() {
        let mut sections = sections(50, "");
        assert_eq!(sections.shown(2, 24), [3..4, 10..31, 40..42]);
        assert_eq!(sections.shown_before(41), 25);
        assert_eq!(
            [30, 10, 35, 35].map(|line| sections.open_at(line)),
            [None, None, Some(30), None]
        );
        assert_eq!(sections.shown_before(41), 34);
    }
}
