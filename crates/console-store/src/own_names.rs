//! Keeps apart the job ids and machine names of callers who cannot see each other's. It does no I/O.
//!
//! Ids and names are unique in the whole console. If one that a caller chooses were refused or changed
//! only when it is taken, that would tell them of a machine that they may not see. So what such a
//! caller chooses always gets an ending of their own.

use ac_console_api::OWN_ID_SEPARATOR as BY;
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Id};

use crate::{Error, Requester, Result};

const MARK_BYTES: usize = 4;
const MAX_PERSON_CHARS: usize = 40;

impl Requester {
    /// The id that a job gets if this caller asks for `chosen`. A random one stays as it is, since
    /// nobody can guess it. So does that of a token for the whole console.
    pub fn job_id(&self, chosen: Id) -> Result<Id> {
        let mark = self.mark();
        let invalid =
            |message: String| Err(Error::refused(ErrorCode::Invalid, message).about("id"));
        let is_limited = self.rights.person.is_some() || self.rights.console_role().is_none();
        match marks_in(chosen.as_str()).collect::<Vec<_>>()[..] {
            [] if !is_limited || is_unguessable(&chosen) => Ok(chosen),
            [] => format!("{chosen}{BY}{mark}")
                .parse()
                .or_else(|_| invalid("that id is too long to have your own ending added".into())),
            [only] if only == mark => Ok(chosen),
            _ => invalid(format!("{chosen} has the ending of someone else's ids; choose another")),
        }
    }

    fn mark(&self) -> String {
        hex::encode(&TokenHash::of(&self.name.to_lowercase()).0[..MARK_BYTES])
    }
}

/// A time or the start of a commit's hash can have the form of a random id, but only hexadecimal digits.
pub(crate) fn is_unguessable(id: &Id) -> bool {
    id.looks_random() && !id.as_str().bytes().all(|it| it.is_ascii_hexdigit())
}

/// An id as its caller chose it.
pub(crate) fn as_chosen(id: &Id) -> &str {
    let marked = id.as_str().rsplit_once(BY).filter(|(_, mark)| is_mark(mark));
    marked.map_or(id.as_str(), |(chosen, _)| chosen)
}

/// What the name of a machine that a person pairs for themselves ends with: usually the first, and
/// the second if someone else's address begins in the same way.
pub(crate) fn machine_endings(person: &str) -> [String; 2] {
    [person.split('@').next().unwrap_or_default(), &person.replace('@', ".")]
        .map(|it| format!("@{it:.MAX_PERSON_CHARS$}"))
}

/// A run's jobs have their machine's id after the mark.
fn marks_in(id: &str) -> impl Iterator<Item = &str> {
    id.split(BY).skip(1).filter_map(|rest| rest.split('.').next()).filter(|it| is_mark(it))
}

fn is_mark(text: &str) -> bool {
    text.len() == 2 * MARK_BYTES && text.bytes().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use ac_console_api::{Role, ScopedRole};

    use super::*;
    use crate::{Rights, person_of};

    fn caller(name: &str, labels: &[&str]) -> Requester {
        let labels = labels.iter().map(|&it| it.into()).collect();
        let mut rights =
            Rights::of_token(ScopedRole { labels, ..ScopedRole::everywhere(Role::Owner) });
        rights.person = person_of(name).map(Into::into);
        Requester { name: name.into(), rights, address: None }
    }

    #[test]
    fn only_callers_who_see_each_others_jobs_can_choose_the_same_id() {
        let id = |caller: &Requester, text: &str| caller.job_id(text.parse().unwrap());
        let [whole, limited, ada, adas_token] = [
            caller("owner", &[]),
            caller("ci", &["ci"]),
            caller("ada@example.com", &[]),
            caller("ada@example.com/laptop", &[]),
        ];
        let [plain, cis, adas] = [&whole, &limited, &ada].map(|it| id(it, "a_by-b").unwrap());
        assert!(plain.as_str() == "a_by-b" && cis != plain && adas != plain && adas != cis);
        assert_eq!([&plain, &cis, &adas].map(as_chosen), ["a_by-b"; 3]);
        assert_ne!(id(&adas_token, "a_by-b").unwrap(), adas);
        assert_eq!(id(&whole, "sort_by_20270101").unwrap().as_str(), "sort_by_20270101");
        assert!(id(&limited, "2027010105324500").unwrap().as_str().contains(BY));
        assert_eq!(id(&ada, adas.as_str()).unwrap(), adas);
        for other in [&whole, &limited] {
            assert!(
                id(other, adas.as_str()).is_err() && id(other, &format!("{adas}.box")).is_err()
            );
        }
        let random = Id::from_random([0xff; 10]);
        assert_eq!(limited.job_id(random.clone()).unwrap(), random);
        assert!(id(&limited, &"a".repeat(ac_protocol::limits::MAX_ID_BYTES)).is_err());
    }
}
