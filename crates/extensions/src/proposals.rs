//! Extensions that callers suggest. A proposal is only text until the machine's owner accepts it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use ac_config::Format;
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Idempotency, Requirement, invalid, paths::failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Context, ExtensionStore, Verb,
    folders::children,
    manifest,
    package::{IGNORED_NAMES, Package},
    store::internal,
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
/// About what a person can review.
const MAX_BYTES: usize = 256 << 10;
const MAX_FILES: usize = 32;
const MAX_PATH_BYTES: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 500;
const MAX_PENDING: usize = 20;

pub fn verb() -> Verb {
    let requirement = Requirement::Capability("agent.extensions.propose".into());
    let mut verb = Verb::new("extensions.propose", requirement, Idempotency::Recorded, propose).about(
        "Proposes an [extension](extensions.md): up to 32 text files and 256 KiB, among them an \
         `extension.toml` with the `command` of a stdio MCP server. Nothing runs unless the \
         machine's owner accepts and enables it.",
    );
    verb.max_input = MAX_BYTES;
    verb
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProposalContent {
    /// A letter, and up to 24 letters, digits, `-` and `_` in all.
    pub name: String,
    /// What it is for, in up to 500 characters.
    pub description: String,
    /// Each file's text, by a relative path.
    pub files: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Proposal {
    /// The pairing and plugin that made it.
    pub by: String,
    #[serde(flatten)]
    pub text: ProposalContent,
}

#[derive(Serialize, JsonSchema)]
struct Proposed {
    name: String,
    /// What the owner's decision must name.
    hash: String,
}

impl ProposalContent {
    pub fn hash(&self) -> String {
        Package::of_texts(&self.files).hash(&[&self.name, &self.description])
    }

    fn check(&self) -> Result<(), Fault> {
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
                && !part.ends_with('.')
                && !IGNORED_NAMES.contains(&part)
        };
        // On a case-insensitive file system, one file could overwrite another that the owner has
        // reviewed.
        let paths: BTreeSet<_> = self.files.keys().map(|path| path.to_lowercase()).collect();
        let is_valid = |path: &&String| {
            path.len() <= MAX_PATH_BYTES
                && path.split('/').all(is_plain)
                && !paths.iter().any(|other| other.starts_with(&(path.to_lowercase() + "/")))
        };
        if let Some(path) = self.files.keys().find(|path| !is_valid(path)) {
            Err(invalid(format!("{path:.100?} is not a plain relative path of a file")))
        } else if paths.len() != self.files.len() || paths.len() > MAX_FILES {
            Err(invalid(format!(
                "give up to {MAX_FILES} files, whose paths differ in more than case"
            )))
        } else if self.description.chars().count() > MAX_DESCRIPTION_CHARS {
            Err(invalid(format!("a description has at most {MAX_DESCRIPTION_CHARS} characters")))
        } else {
            Package::of_texts(&self.files).manifest(Path::new(&self.name)).map(drop)
        }
    }
}

impl ExtensionStore {
    pub fn proposals(&self) -> Result<Vec<Proposal>, Fault> {
        let files = children(&self.proposals_folder());
        let files = files.iter().filter(|path| path.extension().is_some_and(|end| end == "json"));
        files.filter_map(|path| FORMAT.load(path).map_err(internal).transpose()).collect()
    }

    pub fn proposal(&self, name: &str) -> Result<Proposal, Fault> {
        FORMAT.load(&self.proposal_file(name)).map_err(internal)?.ok_or_else(|| {
            Fault::new(
                ErrorCode::NotFound,
                format!("there is no proposal {name}; it may have been decided"),
            )
        })
    }

    /// Accepts or rejects a proposal, provided that it still has this hash. An accepted extension
    /// starts disabled.
    pub fn decide(&self, name: &str, hash: &str, accepts: bool) -> Result<(), Fault> {
        let _lock = self.lock_proposals()?;
        let Proposal { by, text } = self.proposal(name)?;
        if !text.hash().eq_ignore_ascii_case(hash.trim()) {
            let message = format!(
                "that is not the hash of {name} as it is now; read `ac-agent extension preview {name}` again"
            );
            return Err(Fault::new(ErrorCode::Conflict, message));
        }
        if accepts {
            text.check()?;
            self.add(name, &Package::of_texts(&text.files), &format!("the proposal of {by}"))?;
        }
        let file = self.proposal_file(name);
        fs::remove_file(&file).map_err(failure("remove", &file))
    }

    fn propose(&self, proposal: &Proposal) -> Result<(), Fault> {
        let _lock = self.lock_proposals()?;
        let name = &proposal.text.name;
        let mut others = self.proposals()?;
        others.retain(|it| it.text.name != *name || it.by != proposal.by);
        if self.names().contains(name) || others.iter().any(|it| it.text.name == *name) {
            Err(Fault::new(
                ErrorCode::Conflict,
                format!("the name {name} is taken; choose another"),
            ))
        } else if others.len() >= MAX_PENDING {
            Err(Fault::new(
                ErrorCode::Busy,
                format!("{MAX_PENDING} proposals await the machine's owner already"),
            ))
        } else {
            FORMAT.save(&self.proposal_file(name), proposal).map_err(internal)
        }
    }

    fn lock_proposals(&self) -> Result<fs::File, Fault> {
        let lock = self.proposals_folder().join("lock");
        ac_os::files::lock(&lock).map_err(failure("lock", &lock))
    }

    fn proposal_file(&self, name: &str) -> PathBuf {
        self.proposals_folder().join(format!("{name}.json"))
    }

    fn proposals_folder(&self) -> PathBuf {
        self.folders.state.join("proposals")
    }
}

async fn propose(context: Context, mut text: ProposalContent) -> Result<Proposed, Fault> {
    text.name = manifest::name(&text.name)?;
    text.check()?;
    let key = context.identity.as_ref().map(|identity| &identity.key);
    let by = key.map_or("the owner".into(), |key| format!("{} ({})", key.pairing, key.plugin));
    let proposed = Proposed { name: text.name.clone(), hash: text.hash() };
    blocking(move || context.extensions.store.propose(&Proposal { by, text })).await?;
    Ok(proposed)
}
