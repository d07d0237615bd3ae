//! `jobs.diff` and `jobs.artifact`: what a job has left.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use ac_catalog::Role;
use ac_config::masking;
use ac_jobs::MAX_CONTENT_BYTES;
use ac_mask::Masker;
use ac_os::blocking;
use ac_protocol::{
    ErrorCode, Fault, Id,
    coding::{self, Content, DiffRequest, DiffScope},
};
use ac_sandbox::PathPolicy;
use ac_verb::Idempotency;
use cap_std::{ambient_authority, fs::Dir};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::{capability_of_named_job, check_ended, find_with_repo};
use crate::{Context, Verb};

/// Each is in memory several times over until it is an answer.
const MAX_READS_AT_ONCE: usize = 2;

static READS: Semaphore = Semaphore::const_new(MAX_READS_AT_ONCE);

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::by_input(coding::DIFF, Vec::new(), capability_of_named_job, Idempotency::Safe, diff).for_role(Role::Viewer)
            .with_features(DiffRequest::FEATURES)
            .about("Gives an ended job's patch, of at most 32 MiB, for `git apply`: in total, or for this job's turn alone."),
        Verb::by_input(coding::ARTIFACT, Vec::new(), capability_of_named_job, Idempotency::Safe, artifact)
            .about("Gives a file of at most 32 MiB from the folder of a coding job or a worktree, as it is now."),
    ]
}

#[derive(Deserialize, JsonSchema)]
struct ArtifactInput {
    id: Id,
    /// From the top of the job's folder. No link is followed out of that.
    path: String,
}

async fn diff(context: Context, input: DiffRequest) -> Result<Content, Fault> {
    let (job, _) = find_with_repo(&context, &input.id).await?;
    check_ended(&job)?;
    let scope = input.scope.unwrap_or_default();
    let record = job.job();
    let diff = match scope {
        DiffScope::Total => &record.diff,
        DiffScope::Turn => &record.turn_diff,
    };
    match diff.as_ref().map(|diff| &diff.error) {
        None if record.diff.is_some() => {
            Err(Fault::new(ErrorCode::NotFound, "the job has only a diff in total"))
        }
        None => Err(Fault::new(
            ErrorCode::NotFound,
            "the job has no diff, since it could not write in a repository",
        )),
        Some(Some(cause)) => {
            Err(Fault::new(ErrorCode::Failed, format!("the job has no patch: {cause}")))
        }
        Some(None) => {
            read_limited(move || content("the patch", File::open(job.folder.patch(scope)))).await
        }
    }
}

async fn artifact(
    context: Context,
    ArtifactInput { id, path }: ArtifactInput,
) -> Result<Content, Fault> {
    let (job, plan) = find_with_repo(&context, &id).await?;
    read_limited(move || {
        let directory = plan.workspace.directory(&job.folder);
        let dir = Dir::open_ambient_dir(&directory, ambient_authority());
        let file = dir.and_then(|dir| ac_os::files::open_regular(&dir, Path::new(&path)));
        // A folder of the job's own is in the state folder, all of which is hidden.
        let path_policy = PathPolicy::new(&context.config, &context.folders);
        if plan.workspace.working_tree().is_some()
            && path_policy.hides(&ac_os::paths::real_path(&directory.join(&path)))
        {
            return Err(Fault::new(ErrorCode::Policy, "that file is hidden from jobs"));
        }
        content(&format!("{path:.300}"), file.map(cap_std::fs::File::into_std))
    })
    .await
}

async fn read_limited(
    read: impl FnOnce() -> Result<Content, Fault> + Send + 'static,
) -> Result<Content, Fault> {
    let permit = READS.acquire().await;
    blocking(move || {
        // The thread holds the permit, since it goes on even if the caller leaves.
        let _permit = permit;
        read()
    })
    .await
}

fn content(name: &str, file: io::Result<File>) -> Result<Content, Fault> {
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_CONTENT_BYTES + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            let code = if error.kind() == io::ErrorKind::NotFound {
                ErrorCode::NotFound
            } else {
                ErrorCode::Invalid
            };
            Fault::new(code, format!("cannot read {name}: {error}"))
        },
    )?;
    if bytes.len() as u64 > MAX_CONTENT_BYTES {
        return Err(Fault::new(ErrorCode::TooLarge, format!("{name} is over 32 MiB")));
    }
    let mut masker = Masker::new(masking::current());
    Ok(Content::new(masker.finish_with(&bytes).into(), masker.has_masked()))
}
