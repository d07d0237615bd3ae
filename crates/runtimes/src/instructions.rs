//! The instructions that a model gets besides the prompt.
//!
//! A runtime that ignores a repository's settings ignores its instructions and skills with them.
//! Here those reach the model as plain text, which can allow nothing and run nothing.

use std::path::Path;

use ac_protocol::job::Permission;
use cap_std::{ambient_authority, fs::Dir};

use crate::{Runtime, SessionConfig, checkout::read, front_matter, protocols::Protocol};

const INSTRUCTION_FILES: [&str; 4] = ["AGENTS.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md"];
const SKILL_FOLDERS: [&str; 4] =
    [".agents/skills", ".claude/skills", ".codex/skills", ".opencode/skills"];
const MAX_SKILLS: usize = 100;
const MAX_NESTED_FILES: usize = 100;
/// How many files and folders are looked at to find them, which bounds the time to start.
const MAX_WALKED: usize = 20_000;
const READ_ONLY: &str = "This session is read-only: you can write only in the temporary folder.";

/// Joins the session's own instructions with those that the runtime would otherwise miss.
pub fn compose(runtime: &Runtime, config: &SessionConfig) -> String {
    let directory = &config.directory;
    let (own, others): (Vec<_>, Vec<_>) = INSTRUCTION_FILES
        .iter()
        .filter_map(|name| Some((name, read(directory, name)?)))
        .partition(|(name, _)| runtime.preset().reads.contains(name));
    // One of the two is often a link to the other.
    let mut known: Vec<_> = own.into_iter().map(|(_, text)| text).collect();
    let mut parts = vec![config.instructions.clone()];
    // Codex tells its model only the names of what is in its root.
    if runtime.preset().protocol != Protocol::Claude || config.may_only_read() {
        parts.push(config.extra_dirs.summary.clone());
    }
    for (name, text) in others {
        if !known.contains(&text) {
            parts.push(format!("The repository's {name} says:\n\n{text}"));
            known.push(text);
        }
    }
    let nested = nested_files(directory);
    if !nested.is_empty() {
        let list = nested.join("\n");
        parts.push(format!(
            "These files have more instructions. Read one before you work in its folder.\n\n{list}"
        ));
    }
    let skills = skills(directory);
    if !skills.is_empty() {
        let list = skills.join("\n");
        parts.push(format!("The repository has these skills. When one fits the task, read its file and follow it.\n\n{list}"));
    }
    if config.permission == Permission::ReadOnly {
        parts.push(READ_ONLY.into());
    }
    parts.retain(|part| !part.trim().is_empty());
    parts.join("\n\n")
}

/// The instruction files below the top. Folders that git ignores are skipped, and so are hidden ones.
fn nested_files(directory: &Path) -> Vec<String> {
    let mut walk = ignore::WalkBuilder::new(directory);
    walk.parents(false).git_global(false).git_exclude(false).ignore(false).require_git(false);
    let folders = walk
        .build()
        .take(MAX_WALKED)
        .flatten()
        .filter(|entry| entry.depth() > 0 && entry.file_type().is_some_and(|it| it.is_dir()));
    let files = folders.flat_map(|folder| INSTRUCTION_FILES.map(|name| folder.path().join(name)));
    let line =
        |file: std::path::PathBuf| Some(format!("- {:?}", file.strip_prefix(directory).ok()?));
    let mut lines: Vec<_> =
        files.filter(|it| it.is_file()).filter_map(line).take(MAX_NESTED_FILES).collect();
    lines.sort();
    lines
}

fn skills(directory: &Path) -> Vec<String> {
    let in_folder = |folder: &'static str| {
        let entries = Dir::open_ambient_dir(directory, ambient_authority())
            .and_then(|dir| dir.read_dir(folder));
        let names = entries
            .into_iter()
            .flatten()
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        names.take(MAX_SKILLS + 1).map(move |name| (name, folder))
    };
    let mut found: Vec<_> = SKILL_FOLDERS.into_iter().flat_map(in_folder).collect();
    found.sort();
    found.dedup_by(|a, b| a.0 == b.0);
    let line = |(name, folder)| {
        let path = format!("{folder}/{name}/SKILL.md");
        let description =
            front_matter::description(read(directory, &path)?.as_bytes()).unwrap_or_default();
        Some(format!("- {name} ({path}): {description}"))
    };
    let has_more = found.len() > MAX_SKILLS;
    let mut lines: Vec<_> = found.into_iter().filter_map(line).take(MAX_SKILLS).collect();
    if has_more && !lines.is_empty() {
        lines.push(format!("- There may be more in {}.", SKILL_FOLDERS.join(", ")));
    }
    lines
}
