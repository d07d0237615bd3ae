//! A log as numbered lines, any stretch of which can be read without reading all before it.
//!
//! The database has an index of each long log: its [`Layout`] at places along it, and its markers.
//! A background task extends the index as the log grows, and a reader does the little that is left.

use std::{cell::Cell, convert::Infallible, ops::Range, time::Duration};

use ac_console_cluster::changes::Task;
use ac_console_store::{IndexPart, JobLog, JobRow, Result, SeekPoint, reading_logs};
use ac_log::Batch;
use ac_os::thread::background;
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use super::{
    Logs,
    approvals::Undecided,
    layout::{Layout, Remark, Sink},
    markers::Marker,
    terminal::{Line, Renderer},
};

/// The distance between two positions from which lines can be read.
const SEEK_POINT_BYTES: u64 = 128 << 10;
/// How much of a log is indexed in one transaction.
const INDEX_PART_BYTES: u64 = 8 << 20;
/// Indexing takes a core from the output that is arriving, so it waits for a pause of this length.
const PAUSE: Duration = Duration::from_millis(500);
/// On a console whose output never pauses, it starts after this long.
const MAX_INDEX_DELAY: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// Drawing starts at least this many lines early where that is cheap, to get their colours right.
const LEAD_LINES: u64 = 200;
const MAX_MATCHES: usize = 10_000;

/// What a log holds at one moment.
pub struct Outline {
    pub lines: u64,
    /// No line before this one can change any more.
    pub first_unsettled: u64,
    /// With their lines, in order.
    pub markers: Vec<(u64, Marker)>,
    pub approvals: Undecided,
    /// A part of the file could not be read, which may pass.
    pub has_loss: bool,
    length: u64,
}

pub struct Drawn<T> {
    pub lines: Vec<T>,
    /// As in [`Outline`].
    pub has_loss: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Matches {
    /// Counted from 1.
    pub lines: Vec<u64>,
    /// There are more than these first 10,000.
    pub more: bool,
    /// A part of the log could not be read, so lines there are not listed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
}

impl Logs {
    /// Indexes long logs as they grow. Never returns.
    pub async fn run_indexing(&self) -> Infallible {
        let mut due = Instant::now();
        // These are left to their readers, each of which tries again.
        let mut unreadable = Vec::new();
        loop {
            match self.index_some(&mut unreadable).await {
                Ok(true) if self.changes.woken(Task::IndexLogs).now_or_never().is_none() => {}
                Ok(true) => self.await_pause(due).await,
                Ok(false) => {
                    self.changes.woken(Task::IndexLogs).await;
                    due = Instant::now() + MAX_INDEX_DELAY;
                    self.await_pause(due).await;
                }
                Err(error) => {
                    tracing::error!("cannot index the lines of a log: {error}");
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    async fn await_pause(&self, due: Instant) {
        while Instant::now() < due
            && timeout(PAUSE, self.changes.woken(Task::IndexLogs)).await.is_ok()
        {}
    }

    pub async fn outline(&self, row: &JobRow) -> Result<Outline> {
        self.complete_index(row).await?;
        let (job, length) = (row.seq, self.length(row));
        let (mut layout, mut markers): (Layout, Vec<_>) = self
            .store
            .read(move |db| Ok((db.seek_point_at(job, u64::MAX)?, db.log_markers(job)?)))
            .await?;
        let file = self.file(job);
        Ok(reading_logs(move || {
            let mut has_loss = false;
            while layout.position < length {
                has_loss |= read_on(&file, &mut layout, length, &mut markers);
            }
            markers.sort_by_key(|(line, _)| *line);
            let first_unsettled = layout.first_unsettled();
            let Layout { lines, position, approvals, .. } = layout;
            Outline { lines, first_unsettled, markers, approvals, has_loss, length: position }
        })
        .await)
    }

    /// Draws the lines in some sorted ranges, and returns what `show` makes of each.
    pub async fn lines<T: Send + 'static>(
        &self,
        row: &JobRow,
        outline: &Outline,
        mut ranges: Vec<Range<u64>>,
        mut show: impl FnMut(Line) -> T + Send + 'static,
    ) -> Result<Drawn<T>> {
        ranges.retain(|range| !range.is_empty());
        let (job, length) = (row.seq, outline.length);
        let firsts = Vec::from_iter(ranges.iter().map(|range| range.start));
        let find = move |db: ac_console_store::Db| {
            firsts.iter().map(|&line| db.seek_point_before_line(job, line, LEAD_LINES)).collect()
        };
        let starts: Vec<Layout> = self.store.read(find).await?;
        let file = self.file(job);
        Ok(reading_logs(move || {
            let mut shown = Vec::new();
            let first = ranges.first().map(|range| range.start);
            let has_loss = draw(&file, length, ranges, starts, |line| shown.push(show(line)));
            // The file has been damaged or deleted since it was indexed.
            if let Some(number) = first.filter(|_| shown.is_empty()) {
                let text = "this output is damaged or missing on the console's disk".into();
                let pens = vec![Default::default()];
                shown.push(show(Line {
                    number,
                    remark: Some(Remark::Gap),
                    text,
                    pens,
                    ..Line::default()
                }));
            }
            Drawn { lines: shown, has_loss }
        })
        .await)
    }

    /// The start of a record that is about this far before a position.
    pub async fn position_before(&self, row: &JobRow, position: u64, distance: u64) -> Result<u64> {
        self.complete_index(row).await?;
        let (job, latest) = (row.seq, position.saturating_sub(distance));
        Ok(self.store.read(move |db| db.seek_point_at::<Layout>(job, latest)).await?.position)
    }

    /// Finds the lines whose rendered text contains `text`, in any letter case.
    pub async fn search(&self, row: &JobRow, text: String) -> Result<Matches> {
        let file = self.file(row.seq);
        let length = if text.is_empty() { 0 } else { self.length(row) };
        Ok(reading_logs(move || search(&file, length, &text)).await)
    }

    /// Returns whether there may be more to do.
    async fn index_some(&self, unreadable: &mut Vec<i64>) -> Result<bool> {
        let except = unreadable.clone();
        let logs = self.store.read(move |db| db.unindexed_logs(&except)).await?;
        for &(job, length) in &logs {
            let from = self.store.read(move |db| db.seek_point_at(job, u64::MAX)).await?;
            let file = self.file(job);
            let part = background(move || index(&file, from, length)).await;
            if part.points.is_empty() {
                unreadable.push(job);
            }
            self.store.write_unsynced(move |db| db.extend_log_index(job, &part)).await?;
        }
        Ok(!logs.is_empty())
    }

    /// Indexes what the background task has not reached. Output that is not recorded yet is left
    /// out, since it can be discarded and arrive again in other pieces.
    async fn complete_index(&self, row: &JobRow) -> Result<()> {
        let (job, length) = (row.seq, row.position.end.cursor);
        let mut last = None;
        loop {
            let from: Layout = self.store.read(move |db| db.seek_point_at(job, u64::MAX)).await?;
            let is_stuck = last.replace(from.position) == Some(from.position);
            if is_stuck || from.position + SEEK_POINT_BYTES > length {
                return Ok(());
            }
            let file = self.file(job);
            let part = reading_logs(move || index(&file, from, length)).await;
            self.store.write_unsynced(move |db| db.extend_log_index(job, &part)).await?;
        }
    }
}

impl Sink for Vec<(u64, Marker)> {
    fn marker(&mut self, line: u64, marker: Marker) {
        self.push((line, marker));
    }
}

/// Folds letter case one character at a time, so that a part of a text folds as it does in the whole.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().flat_map(char::to_lowercase).collect()
}

/// Stops where all the rest cannot be read. That may pass, and a gap in the index would not.
fn index(log: &JobLog, mut layout: Layout, length: u64) -> IndexPart<Layout, Marker> {
    let from = layout.position;
    let mut points: Vec<SeekPoint<Layout>> = Vec::new();
    let mut markers = Vec::new();
    let mut indexed_markers = 0;
    while layout.position < length.min(from + INDEX_PART_BYTES) {
        let Ok(batch) = log.read_if_available(layout.position, length) else { break };
        if batch.loss.is_some() && batch.end >= length {
            break;
        }
        advance(&batch, &mut layout, &mut markers, |layout, markers| {
            let Layout { position, lines, .. } = *layout;
            if position >= points.last().map_or(from, |last| last.position) + SEEK_POINT_BYTES {
                points.push(SeekPoint { position, lines, state: layout.clone() });
                indexed_markers = markers.len();
            }
        });
    }
    markers.truncate(indexed_markers);
    IndexPart { from, points, markers }
}

/// Each of `starts` is a place before the first line of its range. Returns whether a read failed.
fn draw(
    log: &JobLog,
    length: u64,
    ranges: Vec<Range<u64>>,
    starts: Vec<Layout>,
    visit: impl FnMut(Line),
) -> bool {
    let mut has_loss = false;
    let mut renderer = Renderer::new(ranges.clone(), visit);
    let mut layout = Layout::default();
    for (range, start) in ranges.into_iter().zip(starts) {
        if start.position > layout.position {
            renderer.finish();
            layout = start;
        }
        while layout.position < length && layout.first_unsettled() < range.end {
            has_loss |= read_on(log, &mut layout, length, &mut renderer);
            renderer.settle_before(layout.first_unsettled());
        }
    }
    renderer.finish();
    has_loss
}

fn search(log: &JobLog, length: u64, text: &str) -> Matches {
    let wanted = fold_case(text);
    let mut lines = Vec::new();
    let more = Cell::new(false);
    // Each output's last line.
    let mut last = [String::new(), String::new()];
    let mut renderer = Renderer::new(Vec::from_iter(Some(1..u64::MAX)), |line: Line| {
        let text = fold_case(&line.text);
        let last = &mut last[line.output];
        if text.contains(&wanted) || (line.is_continuation && spans(last, &text, &wanted)) {
            if lines.len() < MAX_MATCHES { lines.push(line.number) } else { more.set(true) }
        }
        if line.remark.is_none() {
            *last = text;
        }
    });
    let (mut layout, mut incomplete) = (Layout::default(), false);
    while layout.position < length && !more.get() {
        incomplete |= read_on(log, &mut layout, length, &mut renderer);
        renderer.settle_before(layout.first_unsettled());
    }
    renderer.finish();
    Matches { lines, more: more.get(), incomplete }
}

/// Whether `wanted` begins at the end of one text and ends in the next.
fn spans(first: &str, second: &str, wanted: &str) -> bool {
    let mut splits = wanted.char_indices().skip(1).map(|(at, _)| wanted.split_at(at));
    splits.any(|(start, end)| first.ends_with(start) && second.starts_with(end))
}

/// Moves past some events, and returns whether they could not be read.
fn read_on(log: &JobLog, layout: &mut Layout, length: u64, sink: &mut impl Sink) -> bool {
    let batch = log.read(layout.position, length);
    advance(&batch, layout, sink, |_, _| {});
    batch.loss.is_some()
}

fn advance<S: Sink>(
    batch: &Batch,
    layout: &mut Layout,
    sink: &mut S,
    mut after_event: impl FnMut(&Layout, &S),
) {
    for event in &batch.events {
        let whole = layout.position + ac_log::encoded_len(event);
        layout.advance(event, if batch.loss.is_some() { batch.end } else { whole }, sink);
        after_event(layout, sink);
    }
}

#[cfg(test)]
mod tests;
