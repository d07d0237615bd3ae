//! Keeps the files that jobs were sent, and the mirrors of URLs, within `retention.max_cache`.

use std::{
    collections::HashSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use ac_config::ConfigFile;
use ac_journal::{Db, Journal, Scope, input_store};
use ac_os::{files, thread::background};
use ac_protocol::files::BlobRef;
use tokio::sync::Notify;

use crate::checkouts;

/// Files are stored before the job or the schedule that names them, and are safe for this long.
const GRACE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_secs(5);

static GROWN: Notify = Notify::const_new();

#[derive(Debug, PartialEq, Eq)]
struct Item {
    path: PathBuf,
    bytes: u64,
    used_at: SystemTime,
    /// An open job or a schedule needs it, or it is too new to tell.
    is_needed: bool,
}

/// Call this when something was added.
pub fn note_growth() {
    GROWN.notify_one();
}

/// Starts the task that checks the cache: once now, and then when it has grown.
pub(crate) fn start(journal: Journal, config: Arc<ConfigFile>) {
    tokio::spawn(async move {
        loop {
            let limit = config.current().retention.max_cache.as_u64();
            let is_over = trim(&journal, limit).await.unwrap_or_else(|error| {
                tracing::warn!("cannot limit the cache of files and mirrors: {error}");
                false
            });
            tokio::select! {
                () = GROWN.notified() => {}
                () = tokio::time::sleep(GRACE), if is_over => {}
            }
            tokio::time::sleep(PAUSE).await;
        }
    });
}

/// Returns whether the cache is still over its limit.
async fn trim(journal: &Journal, limit: u64) -> io::Result<bool> {
    let manifests = journal.read(needed_manifests).await.map_err(io::Error::other)?;
    let state = journal.dir().to_owned();
    let (surplus, is_over) = surplus(background(move || items(&state, manifests)).await, limit);
    for path in surplus {
        let _lock = checkouts::lock_mirror(&path).await;
        background(move || files::remove_tree(&path)).await?;
    }
    Ok(is_over)
}

fn needed_manifests(db: Db) -> rusqlite::Result<Vec<BlobRef>> {
    let of_jobs = db.open_jobs()?.into_iter().filter_map(|job| job.plan?.parameters.files);
    let schedules = db.schedules(&Scope::default(), None)?.into_iter();
    let of_schedules =
        schedules.filter_map(|mut it| serde_json::from_value(it.body.remove("files")?).ok());
    Ok(of_jobs.chain(of_schedules).collect())
}

fn items(state: &Path, manifests: Vec<BlobRef>) -> Vec<Item> {
    let store = input_store(state);
    let mut needed: HashSet<_> = manifests.into_iter().collect();
    for manifest in needed.clone().into_iter().flat_map(|it| store.manifest(it)) {
        needed.extend(manifest.blobs());
    }
    let is_new = |used_at: SystemTime| used_at.elapsed().is_ok_and(|age| age < GRACE);
    let blobs = store.files().map(|file| Item {
        is_needed: is_new(file.used_at) || file.blob.is_some_and(|blob| needed.contains(&blob)),
        path: file.path,
        bytes: file.size,
        used_at: file.used_at,
    });
    let mirrors = std::fs::read_dir(checkouts::mirrors_dir(state)).into_iter().flatten().flatten();
    let mirrors = mirrors.map(|entry| entry.path()).map(|path| {
        let used_at = path.join(checkouts::USED).metadata().and_then(|it| it.modified());
        let used_at = used_at.unwrap_or(SystemTime::UNIX_EPOCH);
        let bytes = files::measure_tree(&path).map_or(0, |it| it.bytes);
        Item { path, bytes, used_at, is_needed: is_new(used_at) }
    });
    blobs.chain(mirrors).collect()
}

/// Chooses what was used longest ago, until the rest fits. Also returns whether it still does not.
fn surplus(mut items: Vec<Item>, limit: u64) -> (Vec<PathBuf>, bool) {
    let mut total: u64 = items.iter().map(|item| item.bytes).sum();
    items.sort_by_key(|item| item.used_at);
    let mut surplus = Vec::new();
    for item in items.into_iter().filter(|item| !item.is_needed) {
        if total <= limit {
            break;
        }
        total -= item.bytes;
        surplus.push(item.path);
    }
    (surplus, total > limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_longest_ago_goes_first_unless_it_is_needed() {
        let items = || {
            let item = |(name, second, is_needed): (&str, u64, bool)| Item {
                path: name.into(),
                bytes: 10,
                used_at: SystemTime::UNIX_EPOCH + Duration::from_secs(second),
                is_needed,
            };
            [("new", 3, false), ("needed", 1, true), ("old", 2, false)].map(item).into()
        };
        assert_eq!(surplus(items(), 30), (vec![], false));
        assert_eq!(surplus(items(), 20), (vec!["old".into()], false));
        assert_eq!(surplus(items(), 5), (vec!["old".into(), "new".into()], true));
    }
}
