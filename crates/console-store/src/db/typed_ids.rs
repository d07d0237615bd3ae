//! Finds what a caller means by an id from which they may have left [their ending](crate::own_names).

use ac_console_api::{OWN_ID_SEPARATOR as BY, Role};
use ac_protocol::{ErrorCode, Id};

use super::{
    Db, JobRow,
    jobs::{SELECT, job_row},
};
use crate::{
    Error, Result,
    own_names::{as_chosen, is_unguessable},
};

impl Db<'_> {
    /// Like [`job`](Self::job), for an id that the caller has given.
    pub fn typed_job(self, id: &Id) -> Result<Option<JobRow>> {
        self.find_by_typed_id(id, |id| self.job(id))
    }

    /// The whole of an id to filter by.
    pub(super) fn whole_id(self, id: Option<&Id>) -> Result<Option<Id>> {
        let whole = |id: &Id| Ok(self.typed_job(id)?.map_or(id.clone(), |row| row.view.job.id));
        id.map(whole).transpose()
    }

    /// Looks for an id as it is and with the caller's ending. If both are found, it is refused.
    pub(super) fn find_by_typed_id<T>(
        self,
        id: &Id,
        find: impl Fn(&Id) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let own = self.restricted_to().and_then(|it| it.job_id(id.clone()).ok());
        let Some(own) = own.filter(|own| own != id) else { return find(id) };
        match (find(id)?, find(&own)?) {
            (Some(_), Some(_)) => {
                let message = format!("someone else has used the id {id} too; yours is {own}");
                Err(Error::refused(ErrorCode::Conflict, message))
            }
            (others, own) => Ok(own.or(others)),
        }
    }

    /// Whether the caller can see a job that was started under the same id as this one, with another
    /// ending or none.
    pub(super) fn sees_same_chosen_id(self, id: &Id) -> Result<bool> {
        if self.requester.is_none() || is_unguessable(id) {
            return Ok(false);
        }
        let (db, chosen) = (Self { needs: Some(Role::Viewer), ..self }, as_chosen(id));
        let sql = format!(
            "{SELECT} WHERE j.seq IN (SELECT seq FROM jobs WHERE id = ?1 UNION SELECT seq FROM jobs WHERE id BETWEEN ?2 AND ?3)"
        );
        let range = (chosen, format!("{chosen}{BY}0"), format!("{chosen}{BY}g"));
        for JobRow { view, .. } in self.all(&sql, range, job_row)? {
            let other = &view.job.id;
            if other != id && as_chosen(other) == chosen && db.role_for(&view)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
