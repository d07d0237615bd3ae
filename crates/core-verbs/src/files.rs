//! Files for a job and from one, for a caller that has no console to keep them, such as an MCP client.

use ac_config::EXEC_COMMAND;
use ac_jobs::{JobHandle, cache, no_such_job};
use ac_journal::input_store;
use ac_os::blocking;
use ac_protocol::{
    Blob, ErrorCode, Fault, Id,
    files::{BlobRef, Entry, EntryKind, Manifest},
};
use ac_verb::{Idempotency, Requirement, invalid};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Context, Verb};

const MAX_LISTED: usize = 1000;
const PAGE_BYTES: u64 = 256 << 10;

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new("jobs.pack", Requirement::Capability(EXEC_COMMAND.into()), Idempotency::Safe, pack)
            .changing()
            .about("Stores files on the machine, and gives the value for a job's `files`. A console's job gets its files [from the console](inputs-and-artifacts.md#files) instead."),
        Verb::new("jobs.list-artifacts", Requirement::OwnJobs, Idempotency::Safe, list)
            .about("Lists the files that an ended job's `artifacts` have collected. The machine keeps those of a console's job only until the console has them."),
        Verb::new("jobs.read-artifact", Requirement::OwnJobs, Idempotency::Safe, read)
            .about("Reads one of those files, 256 KiB at a time."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct PackInput {
    /// At most 1 MiB in all.
    files: Vec<NewFile>,
}

#[derive(Deserialize, JsonSchema)]
struct NewFile {
    /// From the top of the job's folder.
    path: String,
    /// Its content, unless `data` has that.
    text: Option<String>,
    /// Its content, in base64.
    data: Option<Blob>,
    /// It can be run as a program.
    #[serde(default)]
    executable: bool,
}

#[derive(Serialize, JsonSchema)]
struct Packed {
    /// Give this to `jobs.start` within ten minutes.
    files: BlobRef,
}

#[derive(Deserialize, JsonSchema)]
struct ListInput {
    id: Id,
    /// How many entries to skip.
    #[serde(default)]
    offset: usize,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    /// At most 1000, by path.
    entries: Vec<Entry>,
    /// How many there are in all.
    count: usize,
}

#[derive(Deserialize, JsonSchema)]
struct ReadInput {
    id: Id,
    /// As `jobs.list-artifacts` gives it.
    path: String,
    /// 0, or the `nextOffset` of an earlier part.
    #[serde(default)]
    offset: u64,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Part {
    /// The part, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    /// The part in base64, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Blob>,
    /// Absent at the file's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<u64>,
}

async fn pack(context: Context, input: PackInput) -> Result<Packed, Fault> {
    let store = input_store(&context.folders.state);
    let failed = |error| Fault::new(ErrorCode::Failed, format!("cannot store the files: {error}"));
    let packed = blocking(move || {
        let mut manifest = Manifest::default();
        for NewFile { path, text, data, executable } in input.files {
            let content = match (text, data) {
                (Some(text), None) => Blob::from(text),
                (None, Some(data)) => data,
                _ => return Err(invalid("give each file either `text` or `data`")),
            };
            let blob = store.add(&*content).map_err(failed)?;
            manifest.entries.push(Entry::new(path, EntryKind::File { blob, executable }));
        }
        manifest.check()?;
        Ok(Packed { files: store.add_manifest(&manifest).map_err(failed)? })
    });
    packed.await.inspect(|_| cache::note_growth())
}

async fn list(context: Context, input: ListInput) -> Result<Listing, Fault> {
    let (_, Manifest { entries, .. }) = artifacts(&context, input.id).await?;
    let count = entries.len();
    Ok(Listing {
        entries: entries.into_iter().skip(input.offset).take(MAX_LISTED).collect(),
        count,
    })
}

async fn read(context: Context, ReadInput { id, path, offset }: ReadInput) -> Result<Part, Fault> {
    let (job, manifest) = artifacts(&context, id).await?;
    let found = manifest.entries.into_iter().find(|entry| entry.path == path);
    let Some(Entry { kind: EntryKind::File { blob, .. }, .. }) = found else {
        return Err(Fault::new(ErrorCode::NotFound, "no artifact is a file with that path"));
    };
    let length = blob.size.saturating_sub(offset).min(PAGE_BYTES);
    let read = move || job.folder.artifacts().read(blob, offset, length as usize);
    let (text, data) = match String::from_utf8(blocking(read).await.map_err(|_| gone())?) {
        Ok(text) => (Some(text), None),
        Err(error) => (None, Some(error.into_bytes().into())),
    };
    Ok(Part { text, data, next_offset: Some(offset + length).filter(|&next| next < blob.size) })
}

async fn artifacts(context: &Context, id: Id) -> Result<(JobHandle, Manifest), Fault> {
    let job = context.jobs.get(context.scope.clone(), id).await?;
    let record = job.job();
    if job.is_deleted {
        return Err(no_such_job());
    } else if !record.status.is_final() {
        return Err(Fault::new(ErrorCode::Conflict, "the job has not ended; wait for it"));
    }
    let Some(name) = record.artifacts.and_then(|it| it.manifest) else {
        return Ok((job, Manifest::default()));
    };
    let store = job.folder.artifacts();
    Ok((job, blocking(move || store.manifest(name)).await.map_err(|_| gone())?))
}

fn gone() -> Fault {
    Fault::new(
        ErrorCode::NotFound,
        "the machine no longer has the job's artifacts; ask the console",
    )
}
