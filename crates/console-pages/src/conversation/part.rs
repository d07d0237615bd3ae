//! Chooses and reads the part of a thread that one page shows. Its size is bounded, so a long
//! conversation costs no more to open or to poll than a short one.

use ac_console::state::AppState;
use ac_console_store::{JobRow, Members, Result};
use ac_protocol::{Id, job::JobSpec};

use super::transcript::Transcript;

/// How many entries a part has that ends at a given place.
const ENTRIES: usize = 120;
/// A job counts as this many entries, besides its own.
const JOB_WEIGHT: usize = 5;
/// A part that begins at a given place has room to grow while it is read.
const ENTRIES_FORWARD: usize = 3 * ENTRIES;
const COMMAND_LINES: u64 = 10;

/// A position in the log of one of a conversation's jobs.
#[derive(Clone)]
pub struct Place {
    pub job: Id,
    pub at: u64,
}

#[derive(Default)]
pub struct Part {
    /// Oldest first.
    pub pieces: Vec<Piece>,
    pub has_earlier: bool,
    /// Where the next part begins.
    pub later: Option<Place>,
}

/// What a part has of one turn or command.
pub struct Piece {
    pub row: JobRow,
    pub input: Option<JobSpec>,
    pub transcript: Transcript,
    /// For a command: how many lines it has printed, and the last of them.
    pub output: (u64, Vec<String>),
}

impl Part {
    /// The part that ends at a place, or else the last.
    pub async fn until(app: &AppState, first: i64, end: Option<(&JobRow, u64)>) -> Result<Self> {
        let below = end.map_or(i64::MAX, |(row, at)| row.seq + i64::from(at > 0));
        let later = end.map(|(row, at)| Place { job: row.view.job.id.clone(), at });
        let mut part = Self { later, ..Self::default() };
        let mut room = ENTRIES;
        for seq in app.conversations.members(first, Members::Before(below)).await? {
            if room == 0 {
                part.has_earlier = true;
                break;
            }
            let mut piece = Piece::new(app, seq).await?;
            if piece.has_transcript() {
                let until = end.filter(|(row, _)| row.seq == seq).map(|(_, at)| at);
                piece.transcript = Transcript::before(&app.logs, &piece.row, until, room).await?;
            }
            room = room.saturating_sub(piece.weight());
            part.has_earlier = piece.transcript.start > 0;
            part.pieces.insert(0, piece);
            if part.has_earlier {
                break;
            }
        }
        Ok(part)
    }

    pub async fn from(app: &AppState, first: i64, start: &JobRow, at: u64) -> Result<Self> {
        let mut part = Self { has_earlier: at > 0 || start.seq != first, ..Self::default() };
        let mut room = ENTRIES_FORWARD;
        for seq in app.conversations.members(first, Members::From(start.seq)).await? {
            let mut piece = Piece::new(app, seq).await?;
            let job = piece.row.view.job.id.clone();
            if room == 0 {
                part.later = Some(Place { job, at: 0 });
                break;
            }
            if piece.has_transcript() {
                let from = if seq == start.seq { at } else { 0 };
                piece.transcript = Transcript::after(&app.logs, &piece.row, from, room).await;
            }
            room = room.saturating_sub(piece.weight());
            part.later = piece.transcript.end.map(|at| Place { job, at });
            part.pieces.push(piece);
            if part.later.is_some() {
                break;
            }
        }
        Ok(part)
    }

    pub fn start(&self) -> Option<Place> {
        let first = self.pieces.first()?;
        Some(Place { job: first.row.view.job.id.clone(), at: first.transcript.start })
    }
}

impl Piece {
    async fn new(app: &AppState, seq: i64) -> Result<Self> {
        let row = app.jobs.get_by_seq(seq).await?;
        let input = app.jobs.input(&row).await?;
        let mut output = (0, Vec::new());
        if !is_turn(&row, input.as_ref()) && !row.view.log_expired {
            let outline = app.logs.outline(&row).await?;
            let last = outline.lines.saturating_sub(COMMAND_LINES) + 1..outline.lines + 1;
            let drawn = app.logs.lines(&row, &outline, vec![last], |line| line.text).await?;
            output = (outline.lines, drawn.lines);
        }
        Ok(Self { row, input, transcript: Transcript::default(), output })
    }

    pub fn is_turn(&self) -> bool {
        is_turn(&self.row, self.input.as_ref())
    }

    fn has_transcript(&self) -> bool {
        self.is_turn() && !self.row.view.log_expired
    }

    fn weight(&self) -> usize {
        self.transcript.entries.len() + JOB_WEIGHT
    }
}

/// Until its machine has accepted a turn, only its input tells it from a command.
pub fn is_turn(row: &JobRow, input: Option<&JobSpec>) -> bool {
    row.view.job.conversation.is_some() || input.is_some_and(|it| it.prompt.is_some())
}
