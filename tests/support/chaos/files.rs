//! The file that a job is sent, and the artifact that it leaves.

use std::{fs, path::Path};

use ac_blobs::blob_of;
use ac_protocol::{
    files::{Entry, EntryKind, Manifest},
    job::Job,
};
use fastrand::Rng;
use serde_json::{Value, json};

use super::tally::Tally;
use crate::support::{Console, read};

/// Several fetches long, so that a fault can fall in the middle of one.
const MAX_BYTES: usize = 1_500_000;

pub struct Files {
    sent: String,
    manifest: String,
    artifact: Vec<u8>,
}

impl Files {
    /// Runs in the folder of the job's traces. A full disk may fail the second copy.
    pub const SCRIPT: &str = r#"cp "$OLDPWD/sent" received
        cp artifact "$OLDPWD/out" 2> /dev/null && : > copied
    "#;

    /// Adds them to a job.
    pub fn new(folder: &Path, spec: &mut Value, random: &mut Rng) -> Self {
        // The machine caches these, and its disk is small.
        let longest = [100, 5000, MAX_BYTES / 2][random.usize(..3)];
        let sent: String = (0..random.usize(..longest)).map(|_| random.alphanumeric()).collect();
        let mut artifact = vec![0; random.usize(..MAX_BYTES)];
        random.fill(&mut artifact);
        fs::write(folder.join("artifact"), &artifact).unwrap();
        let kind = EntryKind::File { blob: blob_of(sent.as_bytes()).unwrap(), executable: false };
        let manifest = json!(Manifest::new(vec![Entry::new("sent".into(), kind)])).to_string();
        spec["files"] = json!(blob_of(manifest.as_bytes()).unwrap());
        spec["artifacts"] = json!(["out"]);
        Self { sent, manifest, artifact }
    }

    /// Says whether the console has the file now.
    pub fn upload(&self, console: &Console) -> bool {
        let operator = console.operator();
        let post = |path: &str, body: &str| {
            operator.send("POST", path, body).is_ok_and(|it| it.status == 200)
        };
        let blob = format!("blobs/{}", blob_of(self.sent.as_bytes()).unwrap());
        post("files", &self.manifest) && post(&blob, &self.sent) && post("files", &self.manifest)
    }

    /// Checks a job that has run to its end. Only a full disk may cost it its artifact.
    pub fn verify(
        &self,
        job: &Job,
        folder: &Path,
        console: &Console,
        met_full_disk: bool,
        tally: &mut Tally,
    ) {
        let (id, artifacts) = (job.id.as_str(), job.artifacts.as_ref().unwrap());
        assert!(read(folder.join("received")) == self.sent, "{id} was sent other bytes");
        tally.count("files sent, each exact", 1);
        if !folder.join("copied").exists() || !artifacts.problems.is_empty() {
            return assert!(met_full_disk, "{job:?}");
        }
        console.cli(&["artifacts", id, "--download", id]).ok();
        assert!(
            fs::read(console.path(id).join("out")).unwrap() == self.artifact,
            "{id} left other bytes"
        );
        fs::remove_dir_all(console.path(id)).unwrap();
        tally.count("artifacts downloaded, each exact", 1);
    }
}
