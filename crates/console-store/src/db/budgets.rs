//! What named agents and people have spent today. A job counts when it ends, as on its machine, and
//! until then towards every day.

use ac_protocol::{ErrorCode, Id, Timestamp, coding::Usage, job::JobSpec};

use super::{Db, json};
use crate::{Error, Result, person_of};

const DAY_MILLIS: i64 = 24 * 3600 * 1000;

impl Db<'_> {
    /// What an agent's jobs have used on the day (UTC) that has `now`.
    pub fn usage_today(self, name: &Id, now: Timestamp) -> Result<Usage> {
        self.usage_of(&format!("agent = ?1 AND {}", self.visible("+machine")?), name.as_str(), now)
    }

    /// Refuses a coding job once the person who asks has spent their daily budget.
    pub(super) fn check_persons_budget(
        self,
        by: &str,
        spec: &JobSpec,
        now: Timestamp,
    ) -> Result<()> {
        let Some(person) = person_of(by).filter(|_| spec.command.is_empty()) else { return Ok(()) };
        let Some(budget) = self.person(person)?.and_then(|it| it.person.daily_micro_usd) else {
            return Ok(());
        };
        if self.usage_of("is_coding AND actor = ?1 COLLATE NOCASE", person, now)?.micro_usd < budget
        {
            return Ok(());
        }
        Err(over_budget(person, budget))
    }

    fn usage_of(self, condition: &str, name: &str, now: Timestamp) -> Result<Usage> {
        let select = format!("SELECT job -> '$.conversation.usage' FROM jobs WHERE {condition}");
        let sql = format!("{select} AND ended_at >= ?2 UNION ALL {select} AND ended_at IS NULL");
        let mut total = Usage::default();
        self.all(&sql, (name, now - now.rem_euclid(DAY_MILLIS)), |row| {
            total += json::<Option<Usage>>(row, 0)?.unwrap_or_default();
            Ok(())
        })?;
        Ok(total)
    }
}

pub fn over_budget(who: &str, micro_usd: u64) -> Error {
    let dollars = micro_usd as f64 / 1e6;
    let its = if person_of(who).is_some() { "their" } else { "its" };
    let message = format!(
        "{who} has used up {its} daily budget of ${dollars}, which starts anew at midnight UTC"
    );
    Error::refused(ErrorCode::OverBudget, message)
}
