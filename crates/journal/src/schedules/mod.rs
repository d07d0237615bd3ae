//! Schedules as they are stored. Verbs change them and the scheduler fires them, each in a
//! transaction that reads the schedule afresh.

mod expression;
mod schedule;
#[cfg(test)]
mod tests;
mod view;

use ac_protocol::{ErrorCode, Fault, Id, job::ScheduleRef};
pub use expression::{ScheduleExpr, ScheduleExprError, Timetable};
use rusqlite::Result;
pub use schedule::{Firing, FiringOutcome, JobVerb, Occurrence, Owner, Schedule};
pub use view::ScheduleView;

use crate::{
    Db, IdempotencyKey, Principal, Scope,
    database::{from_json, parsed, to_json},
};

impl Db<'_> {
    /// Lists schedules, oldest first. An id can match one schedule of each pairing.
    pub fn schedules(&self, scope: &Scope, id: Option<&Id>) -> Result<Vec<Schedule>> {
        let sql = "SELECT schedule FROM schedules
                   WHERE (?1 IS NULL OR pairing = ?1) AND (?2 IS NULL OR plugin = ?2)
                   AND (?3 IS NULL OR id = ?3) ORDER BY seq";
        let params = (&scope.pairing, scope.plugin.as_ref().map(Id::as_str), id.map(Id::as_str));
        self.rows(sql, params, |row| from_json(row, 0))
    }

    pub fn put_schedule(&self, schedule: &Schedule) -> Result<()> {
        let Schedule { id, owner: Owner { pairing, plugin, .. }, in_flight, .. } = schedule;
        let sql = "INSERT INTO schedules (pairing, plugin, id, underway, schedule) VALUES (?1, ?2, ?3, ?4, ?5)
                   ON CONFLICT DO UPDATE SET underway = ?4, schedule = ?5";
        let job = in_flight.as_ref().map(|occurrence| occurrence.job.as_str());
        self.execute(sql, (pairing, plugin.as_str(), id.as_str(), job, to_json(schedule)?))
            .map(drop)
    }

    /// Changes a schedule, if it is still there, and returns the changed schedule.
    pub fn change_schedule(
        &self,
        pairing: &Principal,
        id: &Id,
        change: impl FnOnce(&mut Schedule),
    ) -> Result<Option<Schedule>> {
        let Some(mut schedule) = self.schedules(&Scope::of(pairing), Some(id))?.pop() else {
            return Ok(None);
        };
        change(&mut schedule);
        self.put_schedule(&schedule).map(|()| Some(schedule))
    }

    pub fn remove_schedule(&self, schedule: &Schedule) -> Result<()> {
        let sql = "DELETE FROM schedules WHERE pairing = ? AND id = ?";
        self.execute(sql, (&schedule.owner.pairing, schedule.id.as_str())).map(drop)
    }

    /// Removes a pairing's schedules, and returns how many are gone. Those that the machine's owner
    /// added become local, and are paused. An extension's are made again from its manifest.
    pub fn drop_schedules(&self, pairing: &Principal) -> Result<usize> {
        let mut kept = self.schedules(&Scope::of(pairing), None)?;
        kept.retain(|it| {
            pairing.is_link()
                && it.owner.is_machine_owner
                && !it.id.as_str().starts_with(Schedule::EXTENSION_PREFIX)
        });
        let count =
            self.execute("DELETE FROM schedules WHERE pairing = ?", [pairing])? - kept.len();
        let reason = Fault::new(
            ErrorCode::Conflict,
            "it was paused because its console is no longer paired; resume it to run it on this machine alone",
        );
        for mut schedule in kept {
            schedule.owner.pairing = Principal::local();
            if !self.schedules(&Scope::of(&Principal::local()), Some(&schedule.id))?.is_empty() {
                schedule.id = ac_os::new_id();
            }
            schedule.in_flight = None;
            schedule.runs.clear();
            schedule.pause_with_error(&reason, ac_os::now());
            self.put_schedule(&schedule)?;
        }
        Ok(count)
    }

    /// The schedule that is making this request, if one is.
    pub fn schedule_of_request(&self, key: &IdempotencyKey) -> Result<Option<ScheduleRef>> {
        let sql = "SELECT id, schedule ->> 'name' FROM schedules
                   WHERE pairing = ? AND plugin = ? AND underway = ?";
        let params = (&key.pairing, key.plugin.as_str(), key.id.as_str());
        Ok(self.rows(sql, params, |row| Ok(ScheduleRef::new(parsed(row, 0)?, row.get(1)?)))?.pop())
    }

    /// The schedule's job that has not ended, even if it began before the schedule was replaced.
    pub fn unended_job_of(&self, pairing: &Principal, schedule: &Id) -> Result<Option<Id>> {
        let sql = "SELECT id FROM jobs
                   WHERE phase = 'open' AND pairing = ? AND job ->> '$.schedule.id' = ?";
        Ok(self.rows(sql, (pairing, schedule.as_str()), |row| parsed(row, 0))?.pop())
    }

    /// Pauses a copied journal's schedules, since the original may have fired them or still fire
    /// them.
    pub(super) fn pause_copied_schedules(&self) -> Result<()> {
        let reason = Fault::new(
            ErrorCode::Conflict,
            "it was paused because the state folder is a copy, or on another host; \
             resume it if the original no longer runs it",
        );
        for mut schedule in self.schedules(&Scope::default(), None)? {
            if schedule.deadline().is_some() {
                schedule.pause_with_error(&reason, ac_os::now());
            }
            schedule.salt = ac_os::new_id();
            schedule.in_flight = None;
            schedule.runs.clear();
            self.put_schedule(&schedule)?;
        }
        Ok(())
    }
}

impl From<ScheduleExprError> for Fault {
    fn from(error: ScheduleExprError) -> Self {
        Fault::new(ErrorCode::Invalid, error.to_string())
    }
}
