//! Who did what. Each entry is written in the transaction of its deed.

use ac_protocol::Id;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Db, optional_id, page_size};
use crate::{error::Result, now, types::Action};

const MAX_DETAIL_CHARS: usize = 300;

#[derive(Default)]
pub struct Deed<'a> {
    pub who: &'a str,
    pub what: &'a str,
    pub machine: Option<&'a Id>,
    pub job: Option<&'a Id>,
    pub detail: &'a str,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ActionFilter {
    pub who: Option<String>,
    /// Only those with a lower `seq`, for paging.
    pub before: Option<i64>,
    pub limit: Option<u32>,
}

impl Db<'_> {
    pub fn record(self, Deed { who, what, machine, job, detail }: Deed) -> Result<()> {
        let sql =
            "INSERT INTO actions (at, who, what, machine, job, detail) VALUES (?, ?, ?, ?, ?, ?)";
        let detail = format!("{detail:.MAX_DETAIL_CHARS$}");
        self.execute(sql, (now(), who, what, machine.map(Id::as_str), job.map(Id::as_str), detail))
            .map(drop)
    }

    /// Newest first.
    pub fn actions(self, filter: &ActionFilter) -> Result<Vec<Action>> {
        let whose = if filter.who.is_some() { "who = ?2" } else { "?2 IS NULL" };
        let sql = format!("SELECT seq, at, who, what, name, job, detail FROM actions LEFT JOIN machines ON id = machine
                   WHERE seq < ?1 AND {whose} ORDER BY seq DESC LIMIT ?3");
        self.all(
            &sql,
            (filter.before.unwrap_or(i64::MAX), &filter.who, page_size(filter.limit)?),
            |row| {
                Ok(Action {
                    seq: row.get(0)?,
                    at: row.get(1)?,
                    who: row.get(2)?,
                    what: row.get(3)?,
                    machine_name: row.get(4)?,
                    job: optional_id(row, 5)?,
                    detail: row.get(6)?,
                })
            },
        )
    }
}
