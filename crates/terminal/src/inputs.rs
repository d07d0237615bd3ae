//! The flags that give a job its variables, secrets, commit and files, and that ask for its artifacts.

use std::path::{Component, Path, PathBuf};

use ac_blobs::{Pattern, Upload};
use ac_protocol::{inputs::clean_path, job::JobSpec};
use anyhow::{Context, Result};
use clap::Args;

use crate::note;

const HEADING: &str = "Inputs and artifacts";

// Clap would show a doc comment as the command's description.
// What any job takes, a later turn of a conversation too.
#[derive(Args)]
pub struct InputOptions {
    /// Set a variable for the job; may be repeated. It is stored, so use --secret for a secret
    #[arg(long, value_name = "NAME=VALUE", help_heading = HEADING)]
    env: Vec<String>,
    /// Give the job this secret of the console's, as a variable; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = HEADING)]
    secret: Vec<String>,
    /// Send a file or a folder to PATH in the job's folder; may be repeated [default PATH: LOCAL if
    /// that is below the current folder, or else its last name]
    #[arg(long, value_name = "LOCAL[:PATH]", help_heading = HEADING)]
    file: Vec<String>,
    /// Collect the files that match, such as 'dist/**', when the job has ended; may be repeated
    #[arg(long, value_name = "GLOB", help_heading = HEADING)]
    artifact: Vec<String>,
}

// Where a new job starts.
#[derive(Args)]
pub struct PlaceOptions {
    /// Run in a clean checkout of this commit, branch or tag of --repo
    #[arg(long = "ref", value_name = "REV", requires = "repo", help_heading = HEADING)]
    revision: Option<String>,
    /// Start in this folder, inside the job's own
    #[arg(long, value_name = "DIR", help_heading = HEADING)]
    cwd: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct RetryOptions {
    /// For a command: make up to this many further attempts, at most 10, after a failure. For a
    /// runtime: retry this many times, at most 2, if the model gives no output in time
    #[arg(long, value_name = "N")]
    retries: Option<u8>,
    /// Also retry a command whose outcome is unknown, which may then run twice
    #[arg(long, requires = "retries")]
    retry_unknown: bool,
}

impl InputOptions {
    /// Adds all but the files to a job, and checks all of its inputs. Then it reads the files.
    pub fn apply_to(&self, spec: &mut JobSpec) -> Result<Option<Upload>> {
        for variable in &self.env {
            let (name, value) = variable.split_once('=').context("give --env as NAME=VALUE")?;
            spec.env.insert(name.trim().into(), value.into());
        }
        spec.secrets.extend(self.secret.iter().map(|name| name.trim().to_owned()));
        spec.artifacts.clone_from(&self.artifact);
        spec.check_inputs()?;
        spec.artifacts.iter().try_for_each(|pattern| Pattern::parse(pattern).map(drop))?;
        if self.file.is_empty() {
            return Ok(None);
        }
        let given = self.file.iter().map(|it| local_and_path(it, |path| path.exists()));
        let upload = Upload::gather(&given.collect::<Result<Vec<_>>>()?)?;
        upload.notes.iter().for_each(|text| note!("{text}"));
        Ok(Some(upload))
    }
}

impl PlaceOptions {
    pub fn apply_to(self, spec: &mut JobSpec) {
        spec.revision = self.revision.map(|revision| revision.trim().into());
        spec.cwd = self.cwd;
    }
}

impl RetryOptions {
    pub fn apply_to(self, spec: &mut JobSpec) {
        spec.retries = self.retries.unwrap_or_default();
        spec.retry_unknown = self.retry_unknown;
    }
}

/// Reads `LOCAL[:PATH]`. A colon can be a part of a local path, as after a drive's letter.
fn local_and_path(text: &str, exists: impl Fn(&Path) -> bool) -> Result<(PathBuf, Option<String>)> {
    let (local, path) = match text.rsplit_once(':').filter(|_| !exists(text.as_ref())) {
        Some((local, path)) => (Path::new(local), Some(path)),
        None => (Path::new(text), None),
    };
    let last_name = || local.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_below =
        local.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    let path = match path {
        Some(folder) if folder.ends_with('/') => format!("{folder}{}", last_name()),
        Some(path) => path.into(),
        None if is_below => local.iter().map(|it| it.to_string_lossy() + "/").collect(),
        None => format!("./{}", last_name()),
    };
    Ok((local.into(), clean_path(&path).with_context(|| format!("cannot send {text}"))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_keeps_its_relative_path_or_else_its_name() {
        for (text, local, path) in [
            ("ci/build.sh", "ci/build.sh", Some("ci/build.sh")),
            ("./src/", "./src/", Some("src")),
            (".", ".", None),
            ("/data/model.bin", "/data/model.bin", Some("model.bin")),
            ("../common", "../common", Some("common")),
            ("a.txt:in/b.txt", "a.txt", Some("in/b.txt")),
            ("/data/a.txt:in/", "/data/a.txt", Some("in/a.txt")),
            ("src:.", "src", None),
            ("/has:colon", "/has:colon", Some("has:colon")),
        ] {
            let read = local_and_path(text, |it| it == Path::new("/has:colon")).unwrap();
            assert_eq!(read, (local.into(), path.map(String::from)), "{text}");
        }
        for text in ["a:/etc/passwd", "a:../b", "a:"] {
            assert!(local_and_path(text, |_| false).is_err(), "{text}");
        }
    }
}
