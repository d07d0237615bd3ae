//! The skills in a repository's `.agents/skills`.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use ac_git::Repo;
use ac_protocol::agents::{Inventory, Skill, SkillRef};
use ac_runtimes::{front_matter, front_matter::FrontMatterError};
use ac_sandbox::{PathPolicy, real};
use cap_std::{ambient_authority, fs::Dir};

pub const FILE: &str = "SKILL.md";
const FOLDER: &str = ".agents/skills";
const MAX_LISTED: usize = 500;
/// Of one repository's entries, which are read before they can be sorted.
const MAX_ENTRIES: usize = 10_000;
const MAX_NAME_CHARS: usize = 64;
const MAX_FRONT_MATTER_BYTES: u64 = 64 << 10;

/// A skill that can be used.
pub struct Found {
    pub name: String,
    pub description: String,
    /// Its real path.
    pub folder: PathBuf,
}

/// Why a skill cannot be used. These messages go to the console, so none names a path.
#[derive(Debug, thiserror::Error)]
pub enum SkillError {
    #[error("its repository is not among those that this machine offers")]
    NoRepo,
    #[error("its repository has no such skill")]
    Missing,
    #[error("a skill's name has at most {MAX_NAME_CHARS} letters, digits and any of ._-")]
    Misnamed,
    #[error("it links out of its repository, or may not be read")]
    Denied,
    #[error("its {FILE} is not a plain file that can be read")]
    Unreadable,
    #[error("its {FILE} {0}")]
    Malformed(#[from] FrontMatterError),
    #[error("the skill of that name in {0} is bound too, and stands")]
    Shared(String),
}

/// Reads a skill. It opens files by handle, since a job may have written the checkout and this code
/// runs outside the sandbox.
pub fn find(checkout: &Path, name: &str, path_policy: &PathPolicy) -> Result<Found, SkillError> {
    if !is_valid_name(name) {
        return Err(SkillError::Misnamed);
    }
    let inside = Path::new(FOLDER).join(name);
    let read = || {
        let repo = Dir::open_ambient_dir(checkout, ambient_authority())?;
        let file = ac_os::files::open_regular(&repo, &inside.join(FILE))?;
        let mut start = Vec::new();
        file.take(MAX_FRONT_MATTER_BYTES).read_to_end(&mut start).map(|_| start)
    };
    let start = read().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => SkillError::Missing,
        io::ErrorKind::PermissionDenied => SkillError::Denied,
        _ => SkillError::Unreadable,
    })?;
    let folder = real(&checkout.join(inside));
    if !folder.starts_with(real(checkout)) || path_policy.hides(&real(&folder.join(FILE))) {
        return Err(SkillError::Denied);
    }
    Ok(Found { name: name.into(), description: front_matter::description(&start)?, folder })
}

/// Lists the skills in these repositories.
pub fn inventory(repos: &[Repo], path_policy: &PathPolicy) -> Inventory {
    let mut inventory = Inventory::new(Vec::new(), false);
    for repo in repos {
        let mut names = names(&repo.path);
        inventory.truncated |= names.len() == MAX_ENTRIES;
        names.sort();
        for name in names {
            let (description, problem) = match find(&repo.path, &name, path_policy) {
                Ok(found) => (found.description, None),
                Err(SkillError::Missing) => continue,
                Err(problem) => (String::new(), Some(problem.to_string())),
            };
            if inventory.skills.len() == MAX_LISTED {
                inventory.truncated = true;
                return inventory;
            }
            let mut skill = Skill::new(SkillRef::new(repo.name.clone(), name), description);
            skill.problem = problem;
            inventory.skills.push(skill);
        }
    }
    inventory
}

fn names(checkout: &Path) -> Vec<String> {
    let repo = Dir::open_ambient_dir(checkout, ambient_authority());
    let entries = repo.and_then(|repo| repo.read_dir(FOLDER)).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
    folders.map(|entry| entry.file_name().to_string_lossy().into()).take(MAX_ENTRIES).collect()
}

fn is_valid_name(name: &str) -> bool {
    name.chars().count() <= MAX_NAME_CHARS
        && name.starts_with(char::is_alphanumeric)
        && !name.ends_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}
