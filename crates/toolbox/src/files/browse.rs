//! `list_directory` and `file_info`.

use std::{ffi::OsStr, path::Path};

use ac_protocol::Fault;
use ac_verb::{
    Context, Idempotency, PathScope, Verb,
    paths::{ResolvedPath, failure, open_folder},
    tool,
};
use cap_std::fs::{Dir, FileType};
use schemars::JsonSchema;
use serde::Serialize;

use super::{Page, PathInput, on_disk, open::entries};

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("filesystem", "list_directory", Idempotency::Safe, on_disk(list)).about(
            "Lists a folder by name, up to 100 KB: `name/` for a folder, `name -> target` for a \
             link, and a file with its size in bytes after a tab. What is denied is left out.",
        ),
        tool("filesystem", "file_info", Idempotency::Safe, on_disk(info)).about(
            "Gives the kind, size, mode and times of a file or folder. A link is not followed.",
        ),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    #[serde(flatten)]
    page: Page,
    /// How many the folder has.
    entries: usize,
}

#[derive(Serialize, JsonSchema)]
struct Info {
    /// With the links before its last name resolved.
    path: String,
    kind: FileKind,
    bytes: u64,
    /// In octal.
    mode: String,
    /// In RFC 3339, as `created` is.
    #[serde(skip_serializing_if = "Option::is_none")]
    modified: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created: Option<String>,
    /// What a link says.
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum FileKind {
    File,
    Directory,
    Symlink,
    /// A pipe, a socket or a device.
    Special,
}

impl FileKind {
    fn of(kind: FileType) -> Self {
        if kind.is_symlink() {
            Self::Symlink
        } else if kind.is_dir() {
            Self::Directory
        } else if kind.is_file() {
            Self::File
        } else {
            Self::Special
        }
    }
}

fn list(_: &Context, path_scope: &PathScope, input: PathInput) -> Result<Listing, Fault> {
    let path = path_scope.resolve(&input.path)?;
    let dir = open_folder(&path).map_err(failure("list", &path))?;
    let mut entries = entries(&dir).map_err(failure("list", &path))?;
    if path_scope.forbidden_below(&path).is_some() {
        entries.retain(|(name, _)| path_scope.allows(&path.join(name)));
    }
    let mut page = Page::default();
    let lines = entries.iter().map(|(name, kind)| line(&dir, name, *kind));
    page.fill(lines, "find the other files with `search_code` and its `include`");
    Ok(Listing { page, entries: entries.len() })
}

fn line(dir: &Dir, name: &OsStr, kind: FileType) -> String {
    let shown = display_path(Path::new(name));
    match FileKind::of(kind) {
        FileKind::Directory => format!("{shown}/"),
        FileKind::Symlink => format!("{shown} -> {}", target(dir, name).unwrap_or_default()),
        FileKind::Special => format!("{shown}\t(special)"),
        FileKind::File => match dir.symlink_metadata(name) {
            Ok(file) => format!("{shown}\t{}", file.len()),
            Err(_) => shown,
        },
    }
}

fn info(_: &Context, path_scope: &PathScope, input: PathInput) -> Result<Info, Fault> {
    let path = path_scope.resolve_entry(&input.path)?;
    let failed = failure("look at", &path);
    let ResolvedPath { parent, name, path } = ResolvedPath::open(path).map_err(&failed)?;
    let metadata = parent.symlink_metadata(&name).map_err(failed)?;
    let time = |time: std::io::Result<cap_std::time::SystemTime>| {
        Some(format!("{:.0}", jiff::Timestamp::try_from(time.ok()?.into_std()).ok()?))
    };
    Ok(Info {
        path: path.display().to_string(),
        kind: FileKind::of(metadata.file_type()),
        bytes: metadata.len(),
        mode: format!("{:03o}", ac_os::files::mode(&metadata)),
        modified: time(metadata.modified()),
        created: time(metadata.created()),
        target: target(&parent, &name),
    })
}

fn target(dir: &Dir, name: &OsStr) -> Option<String> {
    dir.read_link_contents(name).ok().map(|target| display_path(&target))
}

/// Formats a path for a line of text. A path with a control character is quoted, so that it cannot
/// forge another line.
pub fn display_path(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.contains(char::is_control) { format!("{text:?}") } else { text.into_owned() }
}
