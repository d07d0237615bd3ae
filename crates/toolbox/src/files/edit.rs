//! `write_file` and `edit_file`.

use std::io;

use ac_config::masking;
use ac_mask::MARK;
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{
    Context, Idempotency, PathScope, Verb, invalid,
    paths::{ResolvedPath, failure},
    tool,
};
use memchr::memmem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    change, on_disk,
    open::{MAX_FILE_BYTES, RegularFile},
    text::Decoded,
};

/// Each secret costs a search of the whole new content.
const MAX_SECRETS_COMPARED: usize = 1000;

pub fn verbs() -> Vec<Verb> {
    vec![
        tool("filesystem", "write_file", Idempotency::Recorded, on_disk(write)).destructive().about(
            "Creates a file, or replaces all of it, with exactly this content in UTF-8. The write \
             is atomic and keeps the file's mode. A request holds 1 MiB. It never writes in `.git`.",
        ),
        tool("filesystem", "edit_file", Idempotency::Recorded, on_disk(edit)).destructive().about(
            "Replaces exact text in a UTF-8 or UTF-16 file of up to 16 MiB, atomically, and changes \
             no other byte. LF and CRLF match each other, and new lines get the file's endings. \
             Unless `all` is set, `old_text` must occur once. It never writes in `.git`.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteInput {
    /// An absolute path, or one that starts with `~`.
    path: String,
    content: String,
    /// Make the folders that are missing.
    #[serde(default = "yes")]
    mkdir: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EditInput {
    /// An absolute path, or one that starts with `~`.
    path: String,
    /// The text to replace, with its spaces and tabs as they are.
    old_text: String,
    new_text: String,
    /// Replace every occurrence.
    #[serde(default)]
    all: bool,
}

#[derive(Serialize, JsonSchema)]
struct Written {
    bytes: usize,
    /// There was no such file before.
    created: bool,
}

#[derive(Serialize, JsonSchema)]
struct Edited {
    replacements: usize,
}

fn write(context: &Context, path_scope: &PathScope, input: WriteInput) -> Result<Written, Fault> {
    let path = path_scope.resolve(&input.path)?;
    change::check_allowed(context, &input.path, &path)?;
    let failed = failure("write", &path);
    let _lock = change::lock(&path);
    let resolved = if input.mkdir {
        change::create_parents(path_scope, &path)
    } else {
        ResolvedPath::open(path)
    };
    let resolved = resolved.map_err(&failed)?;
    if overwrites_secret_with_mask(&resolved, &input.content) {
        let message = format!(
            "the file holds a secret that was shown as {MARK}, and this would write {MARK} over \
             it; change the text around it with `edit_file`"
        );
        return Err(Fault::new(ErrorCode::Conflict, message));
    }
    let created = resolved.parent.symlink_metadata(&resolved.name).is_err();
    change::replace(&resolved, input.content.as_bytes(), None).map_err(failed)?;
    Ok(Written { bytes: input.content.len(), created })
}

fn edit(context: &Context, path_scope: &PathScope, input: EditInput) -> Result<Edited, Fault> {
    let path = path_scope.resolve(&input.path)?;
    change::check_allowed(context, &input.path, &path)?;
    let failed = failure("edit", &path);
    let _lock = change::lock(&path);
    let resolved = ResolvedPath::open(path).map_err(&failed)?;
    let opened = RegularFile::open_resolved(&resolved).map_err(&failed)?;
    let bytes = opened.content(MAX_FILE_BYTES).map_err(&failed)?;
    // Windows cannot replace a file that is open.
    drop(opened.file);
    let old = Decoded::exactly(&bytes).map_err(io::Error::other).map_err(&failed)?;
    let (new, replacements) = substitute(&old.text, &input)?;
    change::replace_unchanged(&resolved, &old.encoding.encode(&new), &opened.metadata)
        .map_err(failed)?;
    Ok(Edited { replacements })
}

/// Makes the replacements, and counts them. Matching treats CRLF as LF, and all other text is
/// copied unchanged.
fn substitute(text: &str, input: &EditInput) -> Result<(String, usize), Fault> {
    let with_lf = |text: &str| text.replace("\r\n", "\n");
    let normalized = with_lf(text);
    let wanted = with_lf(&input.old_text);
    let count = count_matches(&normalized, &wanted, input.all)?;
    // The offsets in `normalized` at which a CR was removed.
    let removed_crs: Vec<_> =
        text.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier).collect();
    let in_text = |at: usize| at + removed_crs.partition_point(|offset| *offset < at);
    let new = match normalized.matches('\n').count() {
        0 => input.new_text.clone(),
        breaks if removed_crs.len() * 2 > breaks => with_lf(&input.new_text).replace('\n', "\r\n"),
        _ => with_lf(&input.new_text),
    };
    let kept = text.len() - count * wanted.len();
    if count.saturating_mul(new.len()).saturating_add(kept) as u64 > MAX_FILE_BYTES {
        let message = format!("the file would have more than {MAX_FILE_BYTES} bytes");
        return Err(Fault::new(ErrorCode::TooLarge, message));
    }
    let mut edited = String::with_capacity(text.len());
    let mut done = 0;
    for (at, _) in normalized.match_indices(&wanted) {
        edited.extend([&text[done..in_text(at)], &new]);
        done = in_text(at + wanted.len());
    }
    Ok((edited + &text[done..], count))
}

fn count_matches(text: &str, wanted: &str, all: bool) -> Result<usize, Fault> {
    if wanted.is_empty() {
        return Err(invalid("old_text is empty; `write_file` writes a whole file"));
    }
    let count = text.matches(wanted).count();
    let why = match count {
        0 if wanted.contains(MARK) => {
            format!("is not in the file; if {MARK} stands for a secret, match the text beside it")
        }
        0 => "is not in the file; read it again, and copy its spaces and tabs".into(),
        _ if all || text.find(wanted) == text.rfind(wanted) => return Ok(count),
        1 => "occurs in places that overlap; add the text around the one that you mean".into(),
        _ => {
            format!("occurs {count} times; add the text around the one that you mean, or set `all`")
        }
    };
    Err(Fault::new(ErrorCode::Conflict, format!("old_text {why}")))
}

/// Whether the content seems to be a masked copy of the file: it has a mask, and lacks one of the
/// file's secrets.
fn overwrites_secret_with_mask(resolved: &ResolvedPath, content: &str) -> bool {
    let read = || {
        Decoded::of(&RegularFile::open_resolved(resolved).ok()?.content(MAX_FILE_BYTES).ok()?).ok()
    };
    let Some(old) = content.contains(MARK).then(read).flatten() else { return false };
    let old = old.text.as_bytes();
    let mut secrets = masking::current().spans(old).take(MAX_SECRETS_COMPARED);
    secrets.any(|span| memmem::find(content.as_bytes(), &old[span]).is_none())
}

fn yes() -> bool {
    true
}
