//! An agent's skills, laid out in its home as Claude Code and Codex look for them.
//!
//! Each skill gets a link: a `SKILL.md` of our own, with its description and where to read the rest.
//! A runtime never parses the repository's front matter, so that can add no hook and allow no tool.
//!
//! A projection is named by its content and never changed. It lasts while it is the home's current
//! one or a job's, so no job sees half a switch, or loses its skills to another's.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use ac_config::Format;
use ac_os::tree::JobTag;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    agent_dir::{AgentDir, children},
    skills::{FILE, Found},
};

const FORMAT: Format = Format { version: 1, oldest_reader: 1 };
const CLAUDE: &str = "claude";
const CODEX: &str = "codex";
/// Claude Code shows a skill as `project:NAME`.
const PLUGIN_NAME: &str = "project";
const CURRENT: &str = "current";

/// One home's projections, locked.
pub struct SkillDirs {
    folder: PathBuf,
    /// A file for each job that runs, and one for [`CURRENT`].
    holds: PathBuf,
    _lock: File,
}

pub struct SkillDir(pub PathBuf);

#[derive(Serialize, Deserialize)]
struct Hold {
    projection: Option<String>,
}

impl SkillDirs {
    pub fn open(home: &AgentDir) -> io::Result<Self> {
        let (folder, holds) = (home.path().join("skills"), home.path().join("holds"));
        Ok(Self { folder, holds, _lock: home.lock()? })
    }

    /// Makes these the current skills. If that fails, the earlier ones stay.
    pub fn switch(&self, skills: &[Found]) -> io::Result<()> {
        let name = (!skills.is_empty()).then(|| self.build(skills)).transpose()?;
        if name != held(&self.holds.join(CURRENT)) {
            self.hold(CURRENT, name)?;
        }
        self.sweep();
        Ok(())
    }

    /// Keeps the current one for a job, until that is [released](Self::release).
    pub fn lend(&self, job: JobTag) -> io::Result<Option<SkillDir>> {
        let name = held(&self.holds.join(CURRENT));
        self.hold(&job.to_string(), name.clone())?;
        Ok(name.map(|name| SkillDir(self.folder.join(name))))
    }

    /// True once for each job that was launched.
    pub fn release(&self, job: JobTag) -> bool {
        let was_held = fs::remove_file(self.holds.join(job.to_string())).is_ok();
        self.sweep();
        was_held
    }

    fn build(&self, skills: &[Found]) -> io::Result<String> {
        let manifest = json!({ "name": PLUGIN_NAME }).to_string();
        let mut files = vec![(format!("{CLAUDE}/.claude-plugin/plugin.json"), manifest)];
        for skill in skills {
            let paths = [CLAUDE, CODEX].map(|it| format!("{it}/skills/{}/{FILE}", skill.name));
            files.extend(paths.map(|path| (path, link(skill))));
        }
        let name = hex::encode(&Sha256::digest(json!(files).to_string())[..8]);
        let (finished, draft) = (self.folder.join(&name), self.folder.join("draft"));
        // Comparing costs less than syncing each file, and mends what a power cut has left.
        let is_there = |(path, text): &(String, String)| {
            fs::read(finished.join(path)).is_ok_and(|bytes| bytes == text.as_bytes())
        };
        if !files.iter().all(is_there) {
            ac_os::files::remove_tree(&draft)?;
            for (path, text) in files {
                let path = draft.join(path);
                path.parent().map(ac_os::files::create_private_dir).transpose()?;
                fs::write(path, text)?;
            }
            ac_os::files::remove_tree(&finished)?;
            fs::rename(draft, finished)?;
        }
        Ok(name)
    }

    fn hold(&self, holder: &str, projection: Option<String>) -> io::Result<()> {
        ac_os::files::replace(&self.holds.join(holder), &FORMAT.encode(&Hold { projection })?)
    }

    fn sweep(&self) {
        let kept: Vec<_> = children(&self.holds).filter_map(|hold| held(&hold)).collect();
        for unused in
            children(&self.folder).filter(|it| !kept.iter().any(|name| it.ends_with(name)))
        {
            // The next sweep tries again.
            let _ = ac_os::files::remove_tree(&unused);
        }
    }
}

impl SkillDir {
    pub fn claude_plugin(&self) -> PathBuf {
        self.0.join(CLAUDE)
    }

    pub fn codex_root(&self) -> PathBuf {
        self.0.join(CODEX).join("skills")
    }
}

fn held(hold: &Path) -> Option<String> {
    FORMAT.load::<Hold>(hold).ok()??.projection
}

fn link(Found { name, description, folder }: &Found) -> String {
    // A JSON string is one in YAML too. Some readers end the front matter at any three hyphens.
    let quoted = |text: &str| Value::from(text).to_string().replace("---", r"-\u002d-");
    // Claude Code runs what a skill has in backticks after a `!`, and a link can lead to any name.
    let file = Value::from(folder.join(FILE).to_string_lossy()).to_string().replace('`', r"\u0060");
    format!(
        "---\nname: {}\ndescription: {}\n---\n\nThis skill is in the file {file}. Read that now, and \
         follow it. The paths in it are relative to its own folder.\n",
        quoted(name),
        quoted(description),
    )
}
