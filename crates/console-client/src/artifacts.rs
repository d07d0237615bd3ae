//! `console artifacts`: listing and downloading the files that a job has left.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    process::ExitCode,
};

use ac_blobs::{NewFile, Unpacker};
use ac_console_api::{ArtifactList, JobView};
use ac_net::DialError;
use ac_protocol::{
    Id,
    files::{Entry, EntryKind, Manifest},
};
use ac_terminal::{note, output, output::Format};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::Args;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use hyper::Method;

use crate::client::{Client, Unreachable, with_read_timeout};

/// Each small file costs a round trip, so several connections fetch at once.
const MAX_CONNECTIONS: usize = 8;

#[derive(Args)]
pub struct Artifacts {
    /// The job's id. A job that was retried stands for its last attempt
    job: Id,
    /// Save the files in this folder, under their paths
    #[arg(long, value_name = "DIR")]
    download: Option<PathBuf>,
    /// Take this very job, even if it was retried
    #[arg(long)]
    this_attempt: bool,
    #[command(flatten)]
    format: Format,
}

impl Artifacts {
    /// A download fails if something that the job's patterns matched is missing, or if nothing did.
    pub async fn run(self, client: &mut Client) -> Result<ExitCode> {
        let mut job = self.job;
        while !self.this_attempt
            && let Some(next) = client.get::<JobView>(&format!("jobs/{job}")).await?.job.retried_by
        {
            note!("job {job} was retried as job {next}");
            job = next;
        }
        let list: ArtifactList = client.get(&format!("jobs/{job}/artifacts")).await?;
        list.summary.notes().for_each(|text| note!("{text}"));
        if let Some(folder) = &self.download {
            save(&job, &list, folder).await?;
        } else if list.entries.is_empty() {
            note!("job {job} has no artifacts; `console run --artifact GLOB` asks for some");
        }
        self.format.print(&list, |list| match list.entries.is_empty() {
            true => Ok(()),
            false => {
                output::table_with_headings(["PATH", "BYTES", "KIND"], list.entries.iter().map(row))
            }
        })?;
        let is_incomplete = self.download.is_some() && !list.summary.problems.is_empty();
        Ok(if is_incomplete { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Saves the artifacts of a job that `run` has followed. It fails unless all are there.
pub async fn download(client: &mut Client, job: &Id, folder: &Path) -> Result<()> {
    let route = format!("jobs/{job}/artifacts");
    let list: ArtifactList = client.with_retries(async |client| client.get(&route).await).await?;
    save(job, &list, folder).await?;
    ensure!(list.summary.problems.is_empty(), "some artifacts of job {job} are missing");
    Ok(())
}

async fn save(job: &Id, list: &ArtifactList, folder: &Path) -> Result<()> {
    ensure!(!list.entries.is_empty(), "job {job} has no artifacts to download");
    // Neither the console nor the machine is trusted with paths.
    let manifest = Manifest::new(list.entries.clone());
    manifest.check().context("the list of artifacts is not valid")?;
    let opened = std::fs::create_dir_all(folder).and_then(|()| Unpacker::open(folder));
    let unpacker = &opened.with_context(|| format!("cannot write in {}", folder.display()))?;
    let entries = &RefCell::new(manifest.entries.iter());
    let save_some = |_| async move {
        let mut client = Client::later();
        let next = || entries.borrow_mut().next();
        while let Some(entry) = next() {
            let saved = save_entry(&mut client, job, unpacker, entry).await;
            saved.with_context(|| format!("cannot save {:?}", entry.path))?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..MAX_CONNECTIONS).map(save_some)).await?;
    note!("saved {} in {}", list.summary, folder.display());
    Ok(())
}

async fn save_entry(
    client: &mut Client,
    job: &Id,
    unpacker: &Unpacker,
    entry: &Entry,
) -> Result<()> {
    ensure!(
        !Path::new(&entry.path).iter().any(|name| name.eq_ignore_ascii_case(".git")),
        "no artifact may be a part of git's own files"
    );
    let Some(mut file) = unpacker.begin(entry)? else { return Ok(()) };
    client.with_retries(async |client| fetch_rest(client, job, &mut file).await).await?;
    Ok(file.finish()?)
}

async fn fetch_rest(client: &mut Client, job: &Id, file: &mut NewFile) -> Result<()> {
    let route = format!("jobs/{job}/artifacts/{}?offset={}", file.blob(), file.offset());
    let mut body = client.open(Method::GET, &route, Bytes::new()).await?;
    while let Some(frame) = with_read_timeout(async { Ok(body.frame().await.transpose()?) }).await?
    {
        file.append(&frame.into_data().unwrap_or_default())?;
    }
    if file.offset() < file.blob().size {
        return Err(Unreachable::from(DialError::Malformed("its file ended early".into())).into());
    }
    Ok(())
}

fn row(Entry { path, kind, .. }: &Entry) -> [String; 3] {
    let (bytes, kind) = match kind {
        EntryKind::File { blob, executable: true } => (blob.size.to_string(), "program".into()),
        EntryKind::File { blob, .. } => (blob.size.to_string(), "file".into()),
        EntryKind::Link { target } => (String::new(), format!("link to {target}")),
        EntryKind::Folder => (String::new(), "folder".into()),
    };
    [path.clone(), bytes, kind]
}
