//! `scan.memory-footprint`: the size of the files that Claude Code puts at the head of a session.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use ac_git::{Catalog, Repo};
use schemars::JsonSchema;
use serde::Serialize;
use walkdir::WalkDir;

use super::{ScanContext, ScanError, Unreadable};

const BYTES_PER_TOKEN: u64 = 4;
/// How much of `MEMORY.md` Claude Code loads.
const AUTO_MEMORY_LINES: u64 = 200;
/// Far more than any context window holds.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// Stops the walk of a rules folder that links to a large tree.
const MAX_RULES_ENTRIES: usize = 10_000;
/// A worktree's `.git` file holds one path.
const MAX_POINTER_BYTES: u64 = 8 << 10;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    /// Always true: tokens are bytes divided by four.
    estimated: bool,
    /// `enterprise`, `user` and `user-rules`, which every session loads.
    global: Footprint,
    /// As `repos.list` gives them.
    repos: Vec<RepoFootprint>,
    unreadable: Vec<Unreadable>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RepoFootprint {
    repo: String,
    /// The same as `repo`.
    name: String,
    path: String,
    #[serde(flatten)]
    own: Footprint,
    /// Its own tokens and the global ones.
    session_tokens: u64,
}

#[derive(Serialize, JsonSchema)]
struct Footprint {
    layers: Vec<Layer>,
    tokens: u64,
}

#[derive(Default, Serialize, JsonSchema)]
struct Layer {
    layer: &'static str,
    path: String,
    /// Zero when the layer is absent.
    files: u64,
    bytes: u64,
    lines: u64,
    tokens: u64,
    /// Whether there is more than a session loads, which is left out of the sizes.
    truncated: bool,
}

enum LayerSource {
    File(PathBuf),
    /// The first lines of a file.
    Head(PathBuf, u64),
    /// Every Markdown file below a folder.
    Rules(PathBuf),
}

struct FootprintReader<'a> {
    run: &'a ScanContext,
    unreadable: Vec<Unreadable>,
}

pub fn scan(run: &ScanContext) -> Result<Payload, ScanError> {
    let mut reader = FootprintReader { run, unreadable: Vec::new() };
    let user = ac_os::paths::claude_user_dir();
    let global = reader.footprint([
        ("enterprise", LayerSource::File(ac_os::paths::claude_policy_dir().join("CLAUDE.md"))),
        ("user", LayerSource::File(user.join("CLAUDE.md"))),
        ("user-rules", LayerSource::Rules(user.join("rules"))),
    ])?;
    let projects = run.config.claude_projects_dir();
    let mut repos = Vec::new();
    for Repo { name, path } in Catalog::scan(&run.config).repos {
        let memory = project_folder(&projects, &path).join("memory").join("MEMORY.md");
        let own = reader.footprint([
            ("project", LayerSource::File(path.join("CLAUDE.md"))),
            ("project-alt", LayerSource::File(path.join(".claude").join("CLAUDE.md"))),
            ("project-rules", LayerSource::Rules(path.join(".claude").join("rules"))),
            ("project-local", LayerSource::File(path.join("CLAUDE.local.md"))),
            ("auto-memory", LayerSource::Head(memory, AUTO_MEMORY_LINES)),
        ])?;
        let path = path.display().to_string();
        let session_tokens = global.tokens + own.tokens;
        repos.push(RepoFootprint { repo: name.clone(), name, path, own, session_tokens });
    }
    Ok(Payload { estimated: true, global, repos, unreadable: reader.unreadable })
}

impl FootprintReader<'_> {
    fn footprint(
        &mut self,
        sources: impl IntoIterator<Item = (&'static str, LayerSource)>,
    ) -> Result<Footprint, ScanError> {
        let layers = sources.into_iter().map(|(name, source)| self.layer(name, &source));
        let layers: Vec<_> = layers.collect::<Result<_, _>>()?;
        Ok(Footprint { tokens: layers.iter().map(|layer| layer.tokens).sum(), layers })
    }

    fn layer(&mut self, name: &'static str, source: &LayerSource) -> Result<Layer, ScanError> {
        let (path, files, max_lines) = match source {
            LayerSource::File(path) => (path, vec![path.clone()], u64::MAX),
            LayerSource::Head(path, lines) => (path, vec![path.clone()], *lines),
            LayerSource::Rules(folder) => (folder, self.rules(folder), u64::MAX),
        };
        let mut layer = Layer { layer: name, path: path.display().to_string(), ..Layer::default() };
        for file in files {
            self.run.check_not_stopped()?;
            if let Err(error) = layer.add(&file, max_lines) {
                self.unreadable.extend(Unreadable::new(&file, &error));
            }
        }
        layer.tokens = layer.bytes.div_ceil(BYTES_PER_TOKEN);
        Ok(layer)
    }

    fn rules(&mut self, folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut walk = WalkDir::new(folder).follow_links(true).into_iter();
        for entry in walk.by_ref().take(MAX_RULES_ENTRIES) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => files.push(entry.into_path()),
                Err(error) => self.unreadable.extend(Unreadable::in_walk(&error)),
            }
        }
        if walk.next().is_some() {
            let error = format!("only its first {MAX_RULES_ENTRIES} entries were counted");
            self.unreadable.extend(Unreadable::new(folder, &io::Error::other(error)));
        }
        files.retain(|file| file.extension().is_some_and(|end| end == "md"));
        files
    }
}

impl Layer {
    fn add(&mut self, path: &Path, max_lines: u64) -> io::Result<()> {
        // Opening a pipe would wait for ever.
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return Err(io::Error::other("it is not a regular file of at most 64 MiB"));
        }
        let mut file = BufReader::new(File::open(path)?.take(metadata.len()));
        let mut bytes = 0;
        let mut lines = 0;
        while lines < max_lines
            && let length @ 1.. = file.skip_until(b'\n')?
        {
            bytes += length as u64;
            lines += 1;
        }
        self.files += 1;
        self.bytes += bytes;
        self.lines += lines;
        self.truncated |= bytes < metadata.len();
        Ok(())
    }
}

/// Returns the folder of a checkout's memory.
fn project_folder(projects: &Path, checkout: &Path) -> PathBuf {
    let checkout = main_checkout(checkout).unwrap_or_else(|| checkout.to_owned());
    projects.join(ac_runtimes::claude_project_name(&ac_os::paths::real_path(&checkout)))
}

/// Returns the checkout that a worktree belongs to. The two share their memory.
fn main_checkout(worktree: &Path) -> Option<PathBuf> {
    let pointer = Some(worktree.join(".git")).filter(|path| path.is_file())?;
    let pointer = io::read_to_string(File::open(pointer).ok()?.take(MAX_POINTER_BYTES)).ok()?;
    let own = worktree.join(pointer.strip_prefix("gitdir:")?.trim());
    let all = own.parent().filter(|all| all.ends_with(".git/worktrees"))?;
    Some(all.parent()?.parent()?.to_owned())
}
