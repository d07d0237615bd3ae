//! Gets a job's commit, files and secrets, just before its launch.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_blobs::{BlobStore, Fetcher, Unpacker, blob_of, is_mismatch};
use ac_config::Config;
use ac_git_folder::{AutoRun, GitFolders, is_git_internal, is_git_name};
use ac_journal::{Plan, input_store};
use ac_os::{blocking, environment::Variables, files, paths::real_path};
use ac_protocol::{
    ErrorCode, Fault,
    files::{BlobRef, Entry, EntryKind, Manifest},
    job::{Permission, Preparing},
};
use ac_sandbox::PathPolicy;
use cap_std::{ambient_authority, fs::Dir};

use super::JobMonitor;
use crate::{MIN_FREE_BYTES, cache, checkouts};

/// Only the console sends the machine blobs.
const SENDER: &str = "console";

/// What the launch needs of a job's inputs.
#[derive(Default)]
pub struct Inputs {
    /// The caller's variables, and the values of its secrets.
    pub variables: Variables,
    pub commit: Option<String>,
    /// The real paths in the workspace that the job may not see.
    pub hidden: Vec<PathBuf>,
    pub auto_run_files: Vec<String>,
    pub notices: Vec<String>,
}

/// What a job's files have done to a folder of the owner's.
#[derive(Default)]
struct Placed {
    auto_run: Vec<String>,
    replaced: Vec<PathBuf>,
}

impl JobMonitor {
    /// Each step can be repeated. Together they may take as long as the job itself may.
    pub(super) async fn prepare_inputs(
        &self,
        config: &Arc<Config>,
        plan: &Plan,
    ) -> Result<Inputs, Fault> {
        if plan.parameters.is_empty() {
            return Ok(Inputs::default());
        }
        let prepared = tokio::time::timeout(plan.timeout, self.take_steps(config, plan)).await;
        let step = self.snapshot.borrow().job.preparing;
        self.show(None);
        prepared.unwrap_or_else(|_| {
            let step = step.unwrap_or(Preparing::Other);
            Err(failed(format!("the job's timeout passed while its machine was {step}")))
        })
    }

    async fn take_steps(&self, config: &Arc<Config>, plan: &Plan) -> Result<Inputs, Fault> {
        let parameters = &plan.parameters;
        let top = real_path(&plan.workspace.directory(&self.folder));
        let mut inputs = Inputs { variables: parameters.variables.clone(), ..Inputs::default() };
        if plan.permission < Permission::FullAccess {
            inputs.hidden =
                PathPolicy::new(config, &self.folders).hiding(&plan.hidden).into_hidden();
            inputs.hidden.retain(|path| path.starts_with(&top));
        }
        // A later turn goes on in the checkout that an earlier one has made.
        if let Some(source) = &parameters.source
            && !(plan.part_of.is_some() && checkouts::is_made(&top))
        {
            self.show(Some(Preparing::Checkout));
            let made = checkouts::make(config, &self.folders, source, &top).await;
            cache::note_growth();
            let made = made?;
            self.snapshot.send_modify(|it| it.job.commit = Some(made.commit.clone()));
            if source.revision != made.commit {
                inputs.notices.push(format!("{} is at commit {}", source.revision, made.commit));
            }
            inputs.notices.extend(made.notes);
            inputs.commit = Some(made.commit);
        }
        if let Some(manifest) = parameters.files {
            self.show(Some(Preparing::Files));
            let placed = self.place_files(plan, manifest, &top, &inputs.hidden).await;
            cache::note_growth();
            let placed =
                placed.map_err(|fault| failed(format!("cannot get the job's files: {fault}")))?;
            inputs.auto_run_files = placed.auto_run;
            if !placed.replaced.is_empty() {
                let names = ac_supervisor::list_files(placed.replaced.iter());
                inputs
                    .notices
                    .push(format!("the job's files have replaced {names} on the machine"));
            }
        }
        if let Some(name) = &parameters.directory {
            let directory = real_path(&plan.directory(&self.folder));
            if !directory.is_dir() || !directory.starts_with(real_path(&top)) {
                let message = format!("there is no folder {name:?} inside the job's folder");
                return Err(Fault::new(ErrorCode::NotFound, message));
            }
        }
        for name in &parameters.secrets {
            self.show(Some(Preparing::Secrets));
            let value = self.console.secret(&self.pairing, &self.job_id(), plan, name).await;
            let value =
                value.map_err(|it| failed(format!("cannot get the secret {name}: {it}")))?;
            inputs.variables.insert(name.clone(), value);
        }
        Ok(inputs)
    }

    async fn place_files(
        &self,
        plan: &Plan,
        name: BlobRef,
        top: &Path,
        hidden: &[PathBuf],
    ) -> Result<Placed, Fault> {
        let store = input_store(&self.folders.state);
        let is_owners = plan.workspace.writable_root().is_some();
        let is_guarded = is_owners && plan.permission < Permission::FullAccess;
        let place = async || {
            let manifest = self.fetch_files(&store, name).await?;
            let is_gits = |entry: &Entry| Path::new(&entry.path).iter().any(is_git_name);
            if plan.parameters.source.is_some() && manifest.entries.iter().any(is_gits) {
                return Err(failed(
                    "git's own files would change the commit of its checkout".into(),
                ));
            }
            let (store, top, hidden) = (store.clone(), top.to_owned(), hidden.to_vec());
            blocking(move || {
                let guard = is_guarded.then_some(&*hidden);
                let replaced =
                    manifest.entries.iter().filter(|it| is_owners && would_replace(&top, it));
                let replaced = replaced.map(|it| PathBuf::from(&it.path)).collect();
                match unpack(&store, &manifest, &top, guard) {
                    Ok(()) if is_guarded => {
                        Ok(Some(Placed { auto_run: auto_run_files(&manifest, &top), replaced }))
                    }
                    Ok(()) => Ok(Some(Placed { replaced, ..Placed::default() })),
                    Err(error) if is_mismatch(&error) => Ok(None),
                    Err(error) => Err(failed(error.to_string())),
                }
            })
            .await
        };
        // A damaged blob has been removed by now, and is fetched again.
        match place().await? {
            Some(placed) => Ok(placed),
            None => place().await?.ok_or_else(|| failed("the machine's disk damages them".into())),
        }
    }

    async fn fetch_files(&self, store: &BlobStore, name: BlobRef) -> Result<Arc<Manifest>, Fault> {
        let job = &self.job_id();
        let own = store.clone();
        let manifest = match blocking(move || own.manifest(name)).await {
            Ok(manifest) => Arc::new(manifest),
            Err(_) => {
                let fetch = |fetcher: Fetcher| async move { fetcher.manifest(job, name).await };
                let (manifest, json) = self.console.fetch(&self.pairing, fetch).await?;
                let own = store.clone();
                blocking(move || own.add(&*json)).await.map_err(|it| failed(it.to_string()))?;
                Arc::new(manifest)
            }
        };
        let (own, listed) = (store.clone(), manifest.clone());
        let missing = blocking(move || own.missing(&listed)).await;
        let needed = manifest.bytes() + missing.iter().map(|blob| blob.size).sum::<u64>();
        if files::free_space(store.dir()).is_ok_and(|free| free < needed + MIN_FREE_BYTES) {
            return Err(failed(format!(
                "they need {needed} bytes, and the machine's disk has less"
            )));
        }
        if !missing.is_empty() {
            let manifest = &manifest;
            let fill = |fetcher: Fetcher| async move {
                fetcher.fill(store, job, manifest.clone(), SENDER, ac_blobs::IfStored::Skip).await
            };
            self.console.fetch(&self.pairing, fill).await?;
        }
        Ok(manifest)
    }

    fn show(&self, step: Option<Preparing>) {
        self.snapshot.send_if_modified(|it| std::mem::replace(&mut it.job.preparing, step) != step);
    }
}

/// Writes the files. The agent is outside the sandbox, so in a folder of the owner's it refuses
/// what the sandbox would keep a job from writing. `guard` has that folder's hidden paths.
fn unpack(
    store: &BlobStore,
    manifest: &Manifest,
    top: &Path,
    guard: Option<&[PathBuf]>,
) -> io::Result<()> {
    if !top.exists() {
        files::create_private_dir(top)?;
    }
    let is_refused = |entry: &&Entry| guard.is_some_and(|it| is_off_limits(top, &entry.path, it));
    if let Some(Entry { path, .. }) = manifest.entries.iter().find(is_refused) {
        return Err(io::Error::other(format!(
            "{path:?} is hidden or a part of git's own files, so it cannot go into the owner's checkout"
        )));
    }
    let unpacker = Unpacker::open(top)?;
    for entry in &manifest.entries {
        let write = || {
            let Some(file) = unpacker.begin(entry)? else { return Ok(()) };
            let blob = file.blob();
            file.copy_from(store.open(blob)?).inspect_err(|error| {
                if is_mismatch(error) {
                    let _ = std::fs::remove_file(store.path(blob));
                }
            })
        };
        write().map_err(|error| match is_mismatch(&error) {
            true => error,
            false => io::Error::other(format!("cannot write {:?}: {error}", entry.path)),
        })?;
    }
    Ok(())
}

/// Whether something else is in an entry's place.
fn would_replace(top: &Path, entry: &Entry) -> bool {
    let path = top.join(&entry.path);
    let Ok(found) = path.symlink_metadata() else { return false };
    match &entry.kind {
        EntryKind::Folder => false,
        EntryKind::Link { target } => !path.read_link().is_ok_and(|it| it == Path::new(target)),
        EntryKind::File { blob, .. } => {
            let content = || {
                let top = Dir::open_ambient_dir(top, ambient_authority())?;
                blob_of(files::open_regular(&top, entry.path.as_ref())?)
            };
            found.len() != blob.size || !content().is_ok_and(|it| it == *blob)
        }
    }
}

/// A file called `HEAD` is refused anywhere, since later entries could complete a repository around it.
fn is_off_limits(top: &Path, path: &str, hidden: &[PathBuf]) -> bool {
    let whole = top.join(path);
    let real = real_path(&whole).to_string_lossy().to_lowercase();
    let is_hidden =
        |it: &PathBuf| Path::new(&real).starts_with(it.to_string_lossy().to_lowercase());
    whole.file_name().is_some_and(|name| name.eq_ignore_ascii_case("HEAD"))
        || whole
            .ancestors()
            .skip(1)
            .take_while(|it| it.starts_with(top))
            .any(|it| it.join("HEAD").is_file())
        || is_git_internal(&whole)
        || hidden.iter().any(is_hidden)
}

fn auto_run_files(manifest: &Manifest, top: &Path) -> Vec<String> {
    let auto_run = AutoRun::new(GitFolders::find(top).as_ref());
    let paths = manifest.entries.iter().map(|entry| &entry.path);
    paths.filter(|path| auto_run.has(top, &top.join(path))).cloned().collect()
}

fn failed(message: String) -> Fault {
    Fault::new(ErrorCode::SetupFailed, message)
}
