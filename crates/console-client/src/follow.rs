//! Reading a job's log from the console, each event once, through any number of reconnections.

use std::time::Duration;

use ac_console_api::{
    JobView, MachineState,
    record::{self, Record},
};
use ac_net::DialError;
use ac_protocol::{
    Id,
    coding::Approval,
    job::{Event, Status},
    limits::MAX_FRAME_BYTES,
};
use ac_terminal::{note, output, viewer::Viewer};
use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::Method;
use tokio::{sync::watch, time::Instant};

use crate::client::{Client, Unreachable, with_read_timeout};

/// Every job is queued for a moment, so only a longer wait is reported.
const QUEUE_NOTICE_DELAY: Duration = Duration::from_secs(5);

struct LogReader<'a> {
    job: &'a Id,
    follow: bool,
    /// It shows no event, and stops once the job has left the console's queue.
    stops_when_placed: bool,
    /// Where the last whole batch ended.
    cursor: Option<u64>,
    /// Events that have been shown since.
    shown: u64,
    began: Instant,
    wait_reason: Option<String>,
    viewer: Viewer,
    pending_approval: Option<Approval>,
    prompted: Option<Id>,
    /// Passes approvals to the keyboard reader, in an interactive run.
    waiting: Option<watch::Sender<Option<Approval>>>,
}

pub struct Ended {
    pub view: JobView,
    /// What to exit with.
    pub code: u8,
}

/// Shows a job's log until the job ends. Sends the first waiting approval to `waiting`.
pub async fn until_ended(
    client: &mut Client,
    job: &Id,
    viewer: Viewer,
    waiting: Option<watch::Sender<Option<Approval>>>,
) -> Result<Ended> {
    let mut reader = LogReader { waiting, ..LogReader::new(job, true, viewer) };
    let view = client.with_retries(async |client| reader.read(client).await).await?;
    Ok(Ended { code: reader.viewer.finish(&view.job)?, view })
}

/// Waits until a job from the queue has a machine, or has ended without one.
pub async fn until_placed(client: &mut Client, job: &Id) -> Result<JobView> {
    let mut reader =
        LogReader { stops_when_placed: true, ..LogReader::new(job, true, Viewer::default()) };
    client.with_retries(async |client| reader.read(client).await).await
}

/// Shows the log that a job has so far, and returns the code to exit with.
pub async fn so_far(client: &mut Client, job: &Id, viewer: Viewer) -> Result<u8> {
    let mut reader = LogReader::new(job, false, viewer);
    let view = reader.read(client).await?;
    Ok(reader.viewer.finish_without_waiting(&view.job)?)
}

/// Why nothing is coming from a job that has not ended, if there is a reason.
pub fn wait_reason(view: &JobView) -> Option<String> {
    if let Some((queue, until)) = view.queue.as_ref().zip(view.wait_until) {
        let reason = queue.reason.as_deref().unwrap_or("no machine has taken it");
        return Some(format!(
            "the job waits in the console until {}: {reason}",
            output::time(until)
        ));
    }
    let machine = view.machine_label();
    match (view.machine_state?, view.wait_until) {
        _ if view.job.status.is_final() => None,
        (MachineState::Online, _) if view.held => Some(waiting_for_room(machine)),
        (MachineState::Online, _) if view.job.awaits_reset() => view.job.starts_at.map(|at| {
            format!("the job waits for a usage limit to reset, and starts at {}", output::time(at))
        }),
        (MachineState::Online, _) if view.job.part_of.is_some() && view.job.blocked_by.is_some() => {
            view.job.blocked_by.as_ref().map(|other| format!("the job waits for job {other}, which works in the same folder"))
        }
        (MachineState::Online, _) if view.job.awaiting_approval => Some(format!(
            "{machine} cannot confine this job, so it waits for `ac-agent jobs approve {}` there",
            view.job.id
        )),
        (MachineState::Online, _) => view.job.blocked_by.as_ref().map(|other| {
            format!("the job waits for job {other}, which writes in the same checkout; --worktree would give it its own")
        }),
        (MachineState::Offline, Some(until)) => Some(waiting_for(machine, until)),
        (MachineState::Offline, None) => Some(format!(
            "{machine} is offline; the job's output and result will follow when it returns"
        )),
        (MachineState::Revoked, _) => Some(format!(
            "{machine} was revoked, so the job's result will be known only if it is paired again"
        )),
    }
}

pub fn waiting_for(machine: &str, until: ac_protocol::Timestamp) -> String {
    format!("waiting for {machine}, which is offline, until {}", output::time(until))
}

pub fn waiting_for_room(machine: &str) -> String {
    format!("{machine} is full or draining, so this waits in the console until there is room")
}

impl<'a> LogReader<'a> {
    fn new(job: &'a Id, follow: bool, viewer: Viewer) -> Self {
        Self {
            job,
            follow,
            stops_when_placed: false,
            cursor: None,
            shown: 0,
            began: Instant::now(),
            wait_reason: None,
            viewer,
            waiting: None,
            pending_approval: None,
            prompted: None,
        }
    }

    async fn read(&mut self, client: &mut Client) -> Result<JobView> {
        let cursor = self.cursor.map(|cursor| format!("&cursor={cursor}")).unwrap_or_default();
        let stamps = if self.viewer.wants_timestamps() { "&timestamps=true" } else { "" };
        let Self { job, shown, follow, .. } = self;
        let path = format!("jobs/{job}/events?after={shown}&follow={follow}{cursor}{stamps}");
        let mut body = match client.take_log(job) {
            Some(body) => body,
            None => client.open(Method::GET, &path, Bytes::new()).await?,
        };
        let mut unread = BytesMut::new();
        while let Some(frame) =
            with_read_timeout(async { Ok(body.frame().await.transpose()?) }).await?
        {
            unread.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(record) = Record::take(&mut unread) {
                if record.is(record::CURSOR) {
                    let cursor = serde_json::from_slice(&record.data)
                        .context("the console sent a bad cursor")?;
                    self.cursor = Some(cursor);
                    self.shown = 0;
                } else if !record.is(record::JOB) {
                    if self.stops_when_placed {
                        return Client::later().get(&format!("jobs/{}", self.job)).await;
                    }
                    self.viewer.show(&record.kind, &record.data)?;
                    // The times that were asked for are the only records with no number.
                    let is_asked = record.is(Event::TIME) && self.viewer.wants_timestamps();
                    self.shown += u64::from(!is_asked);
                    self.prompt();
                } else if let Some(view) = self.on_job(serde_json::from_slice(&record.data)?)? {
                    return Ok(view);
                }
            }
            ensure!(
                unread.len() <= 2 * MAX_FRAME_BYTES,
                "the console sent a record that is too long"
            );
        }
        Err(Unreachable::from(DialError::Malformed("its stream ended early".into())).into())
    }

    /// Asks for the first approval that waits, once, and not before its event has been shown.
    fn prompt(&mut self) {
        let due = self.pending_approval.as_ref().filter(|it| self.viewer.has_shown(&it.id));
        if due.map(|it| &it.id) != self.prompted.as_ref() {
            self.prompted = due.map(|it| it.id.clone());
            match (&self.waiting, &self.prompted) {
                (Some(waiting), _) => drop(waiting.send_replace(due.cloned())),
                (None, Some(id)) => note!(
                    "to go on, run `ac-agent console answer {} {id} --allow`, or with --deny",
                    self.job
                ),
                (None, None) => {}
            }
        }
    }

    /// Gives the job once there is nothing more to wait for.
    fn on_job(&mut self, view: JobView) -> Result<Option<JobView>> {
        // Until its machine has accepted it, a job can go back to the queue.
        let is_placed = self.stops_when_placed && view.job.status != Status::Pending;
        if view.job.status.is_final() || !self.follow || is_placed {
            return Ok(Some(view));
        }
        self.pending_approval =
            view.job.conversation.as_ref().and_then(|it| it.waiting.first().cloned());
        self.prompt();
        let queueing =
            view.job.status == Status::Queued && self.began.elapsed() > QUEUE_NOTICE_DELAY;
        let current_reason = wait_reason(&view).or_else(|| {
            let machine = view.machine_label();
            if view.job.ending == Some(Status::Cancelled) {
                return Some(format!(
                    "the job has stopped, and its last output is on its way from {machine}"
                ));
            }
            queueing.then(|| match view.job.preparing {
                Some(step) => format!("the job is {step} on {machine}"),
                None => format!("the job is queued behind others on {machine}"),
            })
        });
        match &current_reason {
            Some(wait_reason) if view.machine_state == Some(MachineState::Revoked) => {
                bail!("{wait_reason}")
            }
            Some(wait_reason) if current_reason != self.wait_reason => {
                output::passing_note(wait_reason)
            }
            _ => {}
        }
        self.wait_reason = current_reason;
        Ok(None)
    }
}
