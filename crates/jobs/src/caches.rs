//! Keeps the confined jobs' shared caches within `retention.max_cache`.
//!
//! `shared-caches/` holds numbered generations, and a job is given the newest. Once that one is
//! over the limit, a new one is begun. An older one is deleted when no open job has been given it.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ac_config::{ConfigFile, Confinement};
use ac_journal::{JobFolder, JobRecord, Journal};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault};
use tokio::{sync::Notify, time::Instant};

const FOLDER: &str = "shared-caches";
/// Release 3.0.0 let jobs write in all of this one, so nothing in it is used.
const OLD_FOLDER: &str = "job-caches";
/// The file in a job's folder that names the generation that the job was given.
const LEASE: &str = "cache";
/// The pause after a check is this many times as long as the check, within the two bounds below.
const PAUSE_FACTOR: u32 = 50;
const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(600);

static LEASED: Notify = Notify::const_new();

/// Gives a job the newest generation, which then stays until the job has ended.
pub async fn lease(job: &JobFolder) -> Result<PathBuf, Fault> {
    let job = job.clone();
    let leased = blocking(move || -> Result<PathBuf, Fault> {
        job.create()?;
        let root = job.state().join(FOLDER);
        let _lock = lock_generations();
        let name = newest(&root).unwrap_or(1).to_string();
        let generation = root.join(&name);
        ac_os::files::create_private_dir(&generation)
            .and_then(|()| fs::write(job.path().join(LEASE), name))
            .map_err(|error| failed("prepare", &generation, &error))?;
        Ok(generation)
    });
    let generation = leased.await?;
    LEASED.notify_one();
    Ok(generation)
}

/// Starts the task that checks the caches: once now, and then repeatedly while confined jobs are
/// open.
pub fn start(journal: Journal, config: Arc<ConfigFile>) {
    tokio::spawn(async move {
        let root = journal.dir().join(FOLDER);
        let mut settings = config.subscribe();
        loop {
            let limit = config.current().retention.max_cache.as_u64();
            settings.mark_unchanged();
            // Read first, so that the last measurement comes after the last job's end.
            let was_busy = confined_jobs(&journal).await.is_ok_and(|jobs| !jobs.is_empty());
            let began = Instant::now();
            let measured = root.clone();
            report(blocking(move || rotate_if_full(&measured, limit)).await);
            let pause = (began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
            report(remove_unused(&journal, root.clone()).await);
            if !was_busy {
                tokio::select! {
                    () = LEASED.notified() => {}
                    Ok(()) = settings.changed() => {}
                }
            }
            tokio::time::sleep(pause).await;
        }
    });
}

fn rotate_if_full(root: &Path, limit: u64) -> Result<(), Fault> {
    let Some(number) = newest(root) else { return Ok(()) };
    let current = root.join(number.to_string());
    let measured = ac_os::files::measure_tree(&current)
        .map_err(|error| failed("measure", &current, &error))?;
    // A folder that a job has made unreadable can hold any amount.
    let is_unreadable =
        measured.result.is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied);
    if measured.bytes <= limit && !is_unreadable {
        return Ok(());
    }
    tracing::info!("the jobs' caches are over retention.max_cache, so new jobs get empty ones");
    let next = root.join(number.saturating_add(1).to_string());
    let _lock = lock_generations();
    ac_os::files::create_private_dir(&next).map_err(|error| failed("create", &next, &error))
}

async fn remove_unused(journal: &Journal, root: PathBuf) -> Result<(), Fault> {
    // Listed before the jobs are, since a job that comes later gets none of these.
    let old = blocking(move || {
        let _lock = lock_generations();
        let newest = newest(&root).map(|number| root.join(number.to_string()));
        let earlier = Some(root.with_file_name(OLD_FOLDER)).filter(|it| it.exists());
        entries(&root)
            .filter(|path| Some(path) != newest.as_ref())
            .chain(earlier)
            .collect::<Vec<_>>()
    });
    let mut old = old.await;
    if old.is_empty() {
        return Ok(());
    }
    let jobs = confined_jobs(journal).await?;
    blocking(move || {
        for job in jobs {
            match fs::read_to_string(job.path().join(LEASE)) {
                Ok(name) => old.retain(|path| !path.ends_with(&name)),
                Err(_) if job.has_started().is_ok_and(|started| !started) => {}
                // It runs with no lease, so it may be using anything that is not a generation.
                Err(_) => old.retain(|path| number_of(path).is_some()),
            }
        }
        for path in old {
            report(
                ac_os::files::remove_tree(&path).map_err(|error| failed("remove", &path, &error)),
            );
        }
    })
    .await;
    Ok(())
}

async fn confined_jobs(journal: &Journal) -> Result<Vec<JobFolder>, Fault> {
    let is_confined = |job: &JobRecord| {
        job.plan.as_ref().is_none_or(|plan| plan.confinement == Confinement::Sandbox)
    };
    let open = journal.read(|db| db.open_jobs()).await?.into_iter();
    Ok(open.filter(is_confined).map(|job| JobFolder::new(journal.dir(), job.tag)).collect())
}

/// Keeps a generation from being replaced between a job's choosing it and its lease.
fn lock_generations() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

fn newest(root: &Path) -> Option<u64> {
    entries(root).filter_map(|path| number_of(&path)).max()
}

fn number_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.parse().ok()
}

fn entries(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn failed(action: &str, path: &Path, error: &io::Error) -> Fault {
    Fault::new(ErrorCode::Internal, format!("cannot {action} {}: {error}", path.display()))
}

fn report(result: Result<(), Fault>) {
    if let Err(fault) = result {
        tracing::warn!("cannot limit the jobs' caches: {fault}");
    }
}
