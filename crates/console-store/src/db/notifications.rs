//! Notifiers, and what they have yet to be told.

use ac_console_api::{JobView, NewNotifier};
use ac_protocol::{ErrorCode, Id, Timestamp, coding::Approval, job::Job};
use serde::{Deserialize, Serialize};
use serde_json::to_string;

use super::{Db, id, json};
use crate::{Error, Result, now, secret};

const MAX_NOTIFIERS: u32 = 16;
/// Past this many that wait, the oldest are dropped.
const MAX_WAITING: u32 = 10_000;

/// It lacks the job's own command or prompt, which the console has unmasked: a topic can be public.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    #[serde(rename = "type")]
    pub event: String,
    pub at: Timestamp,
    pub job: Option<Id>,
    pub machine: Option<String>,
    pub repo: Option<String>,
    pub exit_code: Option<i32>,
    pub approval: Option<Approval>,
}

pub struct Delivery {
    pub id: Id,
    pub attempts: usize,
    pub to: NewNotifier,
    pub notification: Notification,
}

impl Db<'_> {
    pub fn add_notifier(self, notifier: &NewNotifier) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO notifiers SELECT ?, ?, NULL WHERE (SELECT count(*) FROM notifiers) < ?";
        if self.execute(sql, (notifier.name.as_str(), to_string(notifier)?, MAX_NOTIFIERS))? == 0 {
            let message = format!(
                "there is a notifier {} already, or there are {MAX_NOTIFIERS}; remove one first",
                notifier.name
            );
            return Err(Error::refused(ErrorCode::Conflict, message));
        }
        Ok(())
    }

    /// Each with why its last delivery failed.
    pub fn notifiers(self) -> Result<Vec<(NewNotifier, Option<String>)>> {
        self.all("SELECT notifier, last_error FROM notifiers ORDER BY name", [], |row| {
            Ok((json(row, 0)?, row.get(1)?))
        })
    }

    pub fn notifier(self, name: &Id) -> Result<NewNotifier> {
        let found =
            self.first("SELECT notifier FROM notifiers WHERE name = ?", [name.as_str()], |row| {
                json(row, 0)
            })?;
        found.ok_or_else(|| {
            Error::refused(ErrorCode::NotFound, format!("there is no notifier {name}"))
        })
    }

    pub fn remove_notifier(self, name: &Id) -> Result<()> {
        self.execute("DELETE FROM notifiers WHERE name = ?", [name.as_str()]).map(drop)
    }

    /// The notices that are due, oldest first, and when the next one will be.
    pub fn due_deliveries(
        self,
        now: Timestamp,
        limit: u32,
    ) -> Result<(Vec<Delivery>, Option<Timestamp>)> {
        let sql = "SELECT id, attempts, n.notifier, notice FROM notices JOIN notifiers AS n ON name = notices.notifier
                   WHERE due_at <= ? ORDER BY due_at, notices.rowid LIMIT ?";
        let due = self.all(sql, (now, limit), |row| {
            Ok(Delivery {
                id: id(row, 0)?,
                attempts: row.get::<_, u32>(1)? as usize,
                to: json(row, 2)?,
                notification: json(row, 3)?,
            })
        })?;
        Ok((due, self.first("SELECT min(due_at) FROM notices", [], |row| row.get(0))?.flatten()))
    }

    /// Notes how an attempt went. The notice is dropped unless there is to be another.
    pub fn record_attempt(
        self,
        delivery: &Delivery,
        error: Option<&str>,
        retry_at: Option<Timestamp>,
    ) -> Result<()> {
        self.execute(
            "UPDATE notifiers SET last_error = ? WHERE name = ?",
            (error, delivery.to.name.as_str()),
        )?;
        match retry_at {
            Some(at) => self.execute(
                "UPDATE notices SET due_at = ?, attempts = attempts + 1 WHERE id = ?",
                (at, delivery.id.as_str()),
            ),
            None => self.execute("DELETE FROM notices WHERE id = ?", [delivery.id.as_str()]),
        }
        .map(drop)
    }

    /// Has the notifiers told of what is new in a job.
    pub(super) fn queue_notifications(self, before: &JobView, job: &Job) -> Result<()> {
        let waiting =
            |job: &Job| job.conversation.as_ref().map(|it| it.waiting.clone()).unwrap_or_default();
        let (known, mut news) = (waiting(&before.job), Vec::new());
        if job.status.is_final() {
            news.push((format!("job.{}", job.status), None));
        } else {
            let new = waiting(job).into_iter().filter(|it| known.iter().all(|old| old.id != it.id));
            news.extend(new.map(|approval| ("approval".to_owned(), Some(approval))));
        }
        for (event, approval) in news {
            let (at, machine) = (now(), Some(before.machine_name.clone()));
            let notification = Notification {
                event,
                at,
                job: Some(job.id.clone()),
                machine,
                repo: job.repo.clone(),
                exit_code: job.exit_code,
                approval,
            };
            for (notifier, _) in
                self.notifiers()?.into_iter().filter(|(it, _)| it.wants(&notification.event))
            {
                let sql = "INSERT INTO notices (id, notifier, due_at, notice) VALUES (?, ?, ?, ?)";
                self.execute(
                    sql,
                    (
                        secret::new_id().as_str(),
                        notifier.name.as_str(),
                        at,
                        to_string(&notification)?,
                    ),
                )?;
                self.execute(
                    "DELETE FROM notices WHERE rowid <= last_insert_rowid() - ?",
                    [MAX_WAITING],
                )?;
            }
        }
        Ok(())
    }
}
