//! A named agent's skills, laid out in its folder as Claude Code and Codex expect.
//!
//! Each skill gets a stub: a generated `SKILL.md` with its description and the path of the real
//! file. A runtime never parses the repository's front matter, so that cannot add a hook or allow a
//! tool.
//!
//! A [`SkillDir`] is named by its content and never changes. It is kept while it is the current one
//! or a job holds it. So no job sees a half-made change, or loses its skills to another job's
//! change.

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

/// The skill folders of one named agent, locked.
pub struct SkillDirs {
    folder: PathBuf,
    /// A file for each job that runs, and one for [`CURRENT`].
    holds: PathBuf,
    _lock: File,
}

pub struct SkillDir(pub PathBuf);

#[derive(Serialize, Deserialize)]
struct Hold {
    #[serde(rename = "projection")]
    skill_dir: Option<String>,
}

impl SkillDirs {
    pub fn open(agent_dir: &AgentDir) -> io::Result<Self> {
        let folder = agent_dir.path().join("skills");
        let holds = agent_dir.path().join("holds");
        Ok(Self { folder, holds, _lock: agent_dir.lock()? })
    }

    /// Makes these the current skills. If that fails, the earlier ones stay.
    pub fn switch(&self, skills: &[Found]) -> io::Result<()> {
        let name = (!skills.is_empty()).then(|| self.build(skills)).transpose()?;
        if name != held(&self.holds.join(CURRENT)) {
            self.hold(CURRENT, name)?;
        }
        self.remove_unused();
        Ok(())
    }

    /// Holds the current skill folder for a job, until the job is [released](Self::release).
    pub(crate) fn hold_for(&self, job: JobTag) -> io::Result<Option<SkillDir>> {
        let name = held(&self.holds.join(CURRENT));
        self.hold(&job.to_string(), name.clone())?;
        Ok(name.map(|name| SkillDir(self.folder.join(name))))
    }

    /// Releases a job's hold, and returns whether it had one. That is true once for each launched
    /// job.
    pub(crate) fn release(&self, job: JobTag) -> bool {
        let was_held = fs::remove_file(self.holds.join(job.to_string())).is_ok();
        self.remove_unused();
        was_held
    }

    fn build(&self, skills: &[Found]) -> io::Result<String> {
        let manifest = json!({ "name": PLUGIN_NAME }).to_string();
        let mut files = vec![(format!("{CLAUDE}/.claude-plugin/plugin.json"), manifest)];
        for skill in skills {
            let paths = [CLAUDE, CODEX].map(|it| format!("{it}/skills/{}/{FILE}", skill.name));
            files.extend(paths.map(|path| (path, stub(skill))));
        }
        let name = hex::encode(&Sha256::digest(json!(files).to_string())[..8]);
        let finished = self.folder.join(&name);
        let draft = self.folder.join("draft");
        // Comparing costs less than an fsync of each file, and repairs what a power cut has left.
        let is_there = |(path, text): &(String, String)| {
            fs::read(finished.join(path)).is_ok_and(|bytes| bytes == text.as_bytes())
        };
        if !files.iter().all(is_there) {
            ac_os::files::remove_tree(&draft)?;
            for (path, text) in files {
                let path = draft.join(path);
                if let Some(parent) = path.parent() {
                    ac_os::files::create_private_dir(parent)?;
                }
                fs::write(path, text)?;
            }
            ac_os::files::remove_tree(&finished)?;
            fs::rename(draft, finished)?;
        }
        Ok(name)
    }

    fn hold(&self, holder: &str, skill_dir: Option<String>) -> io::Result<()> {
        ac_os::files::replace(&self.holds.join(holder), &FORMAT.encode(&Hold { skill_dir })?)
    }

    fn remove_unused(&self) {
        let kept: Vec<_> = children(&self.holds).filter_map(|hold| held(&hold)).collect();
        for unused in
            children(&self.folder).filter(|it| !kept.iter().any(|name| it.ends_with(name)))
        {
            // A folder that cannot be deleted is retried next time.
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
    FORMAT.load::<Hold>(hold).ok()??.skill_dir
}

fn stub(Found { name, description, folder }: &Found) -> String {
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
