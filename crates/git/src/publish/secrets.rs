//! Looks for the machine's secrets in the commits that are about to be pushed.
//!
//! A diff shows them masked, and lacks what one commit adds and the next removes, so no reviewer can
//! notice them. Only known values count: a text that merely has a token's form is often test data.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Read},
};

use ac_os::blocking;

use crate::{Git, GitError};

/// A longer line is searched in pieces.
const MAX_PIECE_BYTES: u64 = 1 << 20;
/// With more different ones than this, none is taken for an ordinary word.
const MAX_FOUND: usize = 50;
const MAX_PLACE_CHARS: usize = 200;

impl Git<'_> {
    /// Says where one of these commits adds a secret that the commits before them lack.
    pub(super) async fn find_secret(self, commits: &[String]) -> Result<Option<String>, GitError> {
        if commits.is_empty() {
            return Ok(None);
        }
        let scratch = tempfile::tempdir()?;
        let path = scratch.path().join("commits");
        // An added line begins with `>`, and a line of a message with a space.
        let args = [
            "diff-tree",
            "--stdin",
            "--root",
            "--always",
            "--patch",
            "--text",
            "--unified=0",
            "--find-renames",
            "--irreversible-delete",
            "--diff-merges=first-parent",
            "--output-indicator-new=>",
            "--format=commit %h%n%w(0,1,1)%B",
            &format!("--output={}", path.display()),
        ];
        let (git, input) = (Git::new(self.dir, None).offline(), commits.join("\n") + "\n");
        git.listing(&args, &input).await?;
        let found = blocking(move || search(BufReader::new(File::open(path)?))).await?;
        if found.is_empty() || found.len() > MAX_FOUND {
            return Ok(found.into_values().next());
        }
        // A password such as `postgres` is an ordinary word too.
        let family =
            git.listing(&["rev-list", "--no-walk", "--parents", "--stdin"], &input).await?;
        let mut earlier = BTreeSet::from_iter(family.split_whitespace());
        commits.iter().for_each(|commit| _ = earlier.remove(commit.as_str()));
        let mut grep = vec!["grep", "--quiet", "--fixed-strings", "-f", "-"];
        grep.extend(&earlier);
        grep.push("--");
        for (text, place) in found {
            if earlier.is_empty() || git.listing(&grep, &text).await.is_err() {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }
}

/// Returns each secret as it is written, with its first place.
fn search(mut commits: impl BufRead) -> io::Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    let secrets = ac_config::masking::current();
    let (mut commit, mut place) = (String::new(), String::new());
    // Added lines that follow one another, without their marks. Base64 can be wrapped across them.
    let mut added = Vec::new();
    let (mut piece, mut is_new) = (Vec::new(), false);
    loop {
        let is_line_start = piece.last().is_none_or(|&last| last == b'\n');
        piece.clear();
        commits.by_ref().take(MAX_PIECE_BYTES).read_until(b'\n', &mut piece)?;
        is_new = if is_line_start || piece.is_empty() {
            matches!(piece.first(), Some(b'>' | b' '))
        } else {
            is_new
        };
        if is_new {
            added.extend(&piece[usize::from(is_line_start)..]);
        }
        if !is_new || added.len() as u64 >= MAX_PIECE_BYTES {
            for span in secrets.find_values(&added) {
                // A value of several lines is found by each of them.
                let secret = String::from_utf8_lossy(&added[span]);
                let secret: String = secret.lines().map(str::trim).collect();
                if secrets.refuse(secret.as_bytes()).is_err() {
                    found.entry(secret).or_insert_with(|| format!("{place} of {commit}"));
                }
            }
            added.drain(..added.len().saturating_sub(if is_new { secrets.longest() } else { 0 }));
        }
        let shown = |it| format!("{:.MAX_PLACE_CHARS$}", String::from_utf8_lossy(it).trim());
        if piece.is_empty() || found.len() > MAX_FOUND {
            return Ok(found);
        } else if is_line_start && piece.starts_with(b"commit ") {
            (commit, place) = (shown(&piece), "the message".into());
        } else if let Some(path) = piece.strip_prefix(b"+++ ").filter(|_| is_line_start) {
            place = shown(path.strip_prefix(b"b/").unwrap_or(path));
        }
    }
}
