//! Keeps a database that was restored to an earlier time from running anything twice.

use super::Db;
use crate::{Result, now};

impl Db<'_> {
    /// A request that the database shows as unsent may have been sent since, so each is addressed to a
    /// journal that no machine has. The machine then gives its recorded answer or `outcome_unknown`,
    /// and does not run it.
    pub(crate) fn fence_restored_work(self) -> Result<()> {
        self.execute(
            "UPDATE requests SET sent = true, journal = 'unknown' WHERE NOT answered AND NOT sent",
            [],
        )?;
        self.fence_restored_queue(now())
    }
}
