//! Renders a job's patch: a list of all its files, and each file's lines.

use ac_protocol::{Id, coding::Content};
use maud::{Markup, html};

use crate::patch::{self, File, Kind, Row};

/// Longer files start folded, and their lines are fetched when they are unfolded.
const MAX_UNFOLDED_LINES: usize = 400;
/// So do all files after this many lines.
const MAX_FIRST_LINES: usize = 2000;
/// How many lines of a folded file come at a time.
const CHUNK_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 4000;

/// The panel that is being rendered, which those inside it repeat.
pub struct DiffPanel {
    pub machine: Id,
    pub kind: String,
    pub job: String,
    /// Empty for the whole patch, or else `FILE-LINE` for one chunk, both counted from 0.
    pub at: String,
    pub takes_comments: bool,
}

impl DiffPanel {
    pub fn render(&self, patch: &Content) -> Markup {
        let text = String::from_utf8_lossy(&patch.data);
        let files = patch::files(&text);
        let chunk = self
            .at
            .split_once('-')
            .and_then(|(file, line)| file.parse().ok().zip(line.parse().ok()));
        html! {
            @match chunk {
                Some((index, from)) => @if let Some(file) = files.as_slice().get::<usize>(index) { (self.chunk(file, index, from)) },
                None => {
                    @if patch.masked { p.note { "A secret in these changes is masked." } }
                    (self.whole(&files))
                }
            }
        }
    }

    fn whole(&self, files: &[File]) -> Markup {
        let mut room = MAX_FIRST_LINES;
        let mut list = Vec::new();
        let mut sections = Vec::new();
        for (index, file) in files.iter().enumerate() {
            let rows = Vec::from_iter(patch::rows(file.hunks));
            let counts = patch::counts(&rows);
            let is_unfolded = rows.len() <= room.min(MAX_UNFOLDED_LINES);
            if is_unfolded {
                room -= rows.len();
            }
            let id = format!("file-{}", index + 1);
            list.push(html! { li { a href={ "#" (id) } { (file.name) } (counts) } });
            sections.push(html! {
                details.file id=(id) open[is_unfolded] data-name=(file.name) {
                    summary { code { (file.name) } @for kind in &file.kinds { span.badge { (kind) } } (counts) }
                    @if rows.is_empty() { p.remark { "It has no lines of text to show." } } @else {
                        div.diff { @if is_unfolded { (self.chunk(file, index, 0)) } @else { (self.frame(index, 0)) } }
                    }
                }
            });
        }
        html! {
            div.patch {
                nav.file-list aria-label="Changed files" { ul { @for item in list { (item) } } }
                div.files { @for section in sections { (section) } }
            }
        }
    }

    fn chunk(&self, file: &File, index: usize, from: usize) -> Markup {
        let mut rows = patch::rows(file.hunks).enumerate().skip(from);
        html! {
            @for (place, row) in rows.by_ref().take(CHUNK_LINES) {
                @let kept = row.text.floor_char_boundary(MAX_LINE_BYTES);
                @if kept < row.text.len() {
                    (Row { text: &row.text[..kept], ..row }.render(self.takes_comments))
                    (Row { kind: Kind::Other, number: 0, text: "The rest of this line is too long to show." }.render(false))
                // A hunk at the very top has nothing left out before it.
                } @else if !(place == 0 && [" +1,", " +1 ", " +0,"].iter().any(|it| row.text.contains(it))) {
                    (row.render(self.takes_comments))
                }
            }
            @if let Some((place, _)) = rows.next() { (self.frame(index, place)) }
        }
    }

    fn frame(&self, file: usize, line: usize) -> Markup {
        super::frame_at(&self.machine, &self.kind, &self.job, &format!("{file}-{line}"))
    }
}
