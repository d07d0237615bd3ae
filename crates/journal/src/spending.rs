//! What each named agent has spent in a day. It is kept apart from the jobs, which can be deleted.

use std::collections::HashMap;

use ac_protocol::{Id, Timestamp};
use rusqlite::Result;

use crate::{Db, JobRecord, Principal, database::parsed};

const DAY_MILLIS: i64 = 24 * 3600 * 1000;

/// One caller's named agent.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct AgentKey {
    pub pairing: Principal,
    pub name: Id,
}

/// Counts the days since 1970, in UTC.
pub fn day_of(time: Timestamp) -> i64 {
    time.div_euclid(DAY_MILLIS)
}

impl JobRecord {
    pub fn agent(&self) -> Option<AgentKey> {
        let name = self.plan.as_ref()?.coding()?.agent_name()?.clone();
        Some(AgentKey { pairing: self.pairing.clone(), name })
    }
}

impl Db<'_> {
    /// Gives each named agent's spending on a day, in millionths of a US dollar.
    pub fn spending(&self, day: i64) -> Result<HashMap<AgentKey, u64>> {
        let sql = "SELECT pairing, agent, micro_usd FROM agent_spending WHERE day = ?";
        let rows = self.rows(sql, [day], |row| {
            let agent = AgentKey { pairing: row.get(0)?, name: parsed(row, 1)? };
            Ok((agent, row.get::<_, i64>(2)?.cast_unsigned()))
        })?;
        Ok(rows.into_iter().collect())
    }

    /// Stores a named agent's total for a day, and forgets the earlier days of all agents.
    pub fn set_spending(&self, agent: &AgentKey, day: i64, micro_usd: u64) -> Result<()> {
        self.execute("DELETE FROM agent_spending WHERE day < ?", [day])?;
        let row = (&agent.pairing, agent.name.as_str(), day, micro_usd.cast_signed());
        self.execute("INSERT OR REPLACE INTO agent_spending VALUES (?, ?, ?, ?)", row).map(drop)
    }
}
