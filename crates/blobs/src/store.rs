//! A folder of blobs, each named for its digest and size.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
    time::SystemTime,
};

use ac_os::{KeyedLocks, blocking, files};
use ac_protocol::{
    Blob, ErrorCode, Fault,
    fetch::{FetchBlob, MAX_FETCH_BYTES},
    files::{BlobRef, MAX_MANIFEST_BYTES, Manifest},
};
use tokio::sync::OwnedMutexGuard;

use crate::hashing::{self, Hashing, blob_of};

/// A blob gets its name only when it is whole, checked and synced. [`sync`](Self::sync) then makes
/// the names durable.
#[derive(Debug, Clone)]
pub struct BlobStore {
    dir: PathBuf,
}

/// What to do about a blob that the store has already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IfStored {
    Skip,
    /// Its sender must show that it has the content, and does not merely know the digest.
    ReceiveAgain,
}

/// A blob that is arriving. What it has so far outlasts this process.
pub struct PartialBlob {
    blob: BlobRef,
    path: PathBuf,
    target: PathBuf,
    file: Hashing<File>,
    /// The bytes that an earlier transfer has left.
    resumed_at: u64,
    _lock: OwnedMutexGuard<()>,
}

/// One of the files in a store's folder.
pub struct StoredFile {
    pub path: PathBuf,
    /// `None` for one that is incomplete or discarded.
    pub blob: Option<BlobRef>,
    pub size: u64,
    pub used_at: SystemTime,
}

impl BlobStore {
    /// The folder is made when it is first written.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn path(&self, blob: BlobRef) -> PathBuf {
        self.dir.join(blob.to_string())
    }

    pub fn has(&self, blob: BlobRef) -> bool {
        self.path(blob).metadata().is_ok_and(|file| file.len() == blob.size)
    }

    /// The blobs of a manifest that are not here, each once.
    pub fn missing(&self, manifest: &Manifest) -> BTreeSet<BlobRef> {
        manifest.blobs().filter(|&blob| !self.has(blob)).collect()
    }

    /// Opens a blob, and notes that it was used.
    pub fn open(&self, blob: BlobRef) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(self.path(blob))?;
        // The time only orders a cache's removals.
        let _ = file.set_modified(SystemTime::now());
        Ok(file)
    }

    /// Stores some content, and gives its name.
    pub fn add(&self, content: impl Read) -> io::Result<BlobRef> {
        files::create_private_dir(&self.dir)?;
        let path = self.dir.join(format!("new.{}", hex::encode(ac_os::random::<8>())));
        let add = || {
            let mut file = Hashing::new(File::create_new(&path)?);
            file.copy_from(content)?;
            file.inner.sync_data()?;
            let blob = file.blob();
            drop(file);
            fs::rename(&path, self.path(blob)).map(|()| blob)
        };
        add().inspect_err(|_| drop(fs::remove_file(&path)))
    }

    pub fn add_manifest(&self, manifest: &Manifest) -> io::Result<BlobRef> {
        let json = serde_json::to_vec(manifest)?;
        if json.len() > MAX_MANIFEST_BYTES {
            return Err(io::Error::other("the files' paths are too long to be listed"));
        }
        let blob = self.add(&*json)?;
        self.sync().map(|()| blob)
    }

    pub fn manifest(&self, blob: BlobRef) -> io::Result<Manifest> {
        let mut json = Vec::new();
        self.open(blob)?.take(MAX_MANIFEST_BYTES as u64).read_to_end(&mut json)?;
        parse_manifest(&json, blob)
    }

    /// Makes the names of the blobs so far survive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        files::create_private_dir(&self.dir)?;
        files::sync_dir(&self.dir)?;
        self.dir.parent().map_or(Ok(()), files::sync_dir)
    }

    /// Reads a part of a blob.
    pub fn read(&self, blob: BlobRef, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.path(blob))?;
        let mut bytes = vec![0; length];
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Reads what the other end of the link has asked for.
    pub async fn serve(&self, fetch: &FetchBlob) -> Result<Blob, Fault> {
        let FetchBlob { blob, offset, length, .. } = *fetch;
        check_fetch(fetch)?;
        let store = self.clone();
        let read = blocking(move || store.read(blob, offset, length as usize)).await;
        read.map(Blob::from).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Fault::new(ErrorCode::NotFound, "the file is gone"),
            _ => Fault::new(ErrorCode::Failed, format!("the file cannot be read: {error}")),
        })
    }

    /// How much of a blob a sender has delivered so far.
    pub fn received(&self, blob: BlobRef, sender: &str) -> u64 {
        self.partial_path(blob, sender).metadata().map_or(0, |file| file.len())
    }

    /// Begins or resumes a blob, or gives `None` if it is skipped. Each sender has its own copy,
    /// so that none can spoil another's.
    pub async fn receive(
        &self,
        blob: BlobRef,
        sender: &str,
        if_stored: IfStored,
    ) -> io::Result<Option<PartialBlob>> {
        static WRITERS: LazyLock<KeyedLocks<PathBuf>> = LazyLock::new(KeyedLocks::default);
        let path = self.partial_path(blob, sender);
        let lock = WRITERS.lock(path.clone()).await;
        let store = self.clone();
        blocking(move || {
            if if_stored == IfStored::Skip && store.has(blob) {
                return Ok(None);
            }
            files::create_private_dir(&store.dir)?;
            let file = File::options().append(true).create(true).open(&path)?;
            let resumed_at = file.metadata()?.len();
            let target = store.path(blob);
            let file = Hashing::new(file);
            Ok(Some(PartialBlob { blob, path, target, file, resumed_at, _lock: lock }))
        })
        .await
    }

    /// Takes a blob out at once, and gives the file for the caller to delete at leisure.
    pub fn discard(&self, blob: BlobRef) -> io::Result<PathBuf> {
        let discarded = self.dir.join(format!("{blob}.discarded"));
        match fs::rename(self.path(blob), &discarded) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(discarded),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = StoredFile> + use<> {
        fs::read_dir(&self.dir).into_iter().flatten().flatten().filter_map(|entry| {
            let file = entry.metadata().ok()?;
            let blob = entry.file_name().to_str()?.parse().ok();
            let used_at = file.modified().ok()?;
            Some(StoredFile { path: entry.path(), blob, size: file.len(), used_at })
        })
    }

    fn partial_path(&self, blob: BlobRef, sender: &str) -> PathBuf {
        let sender = ac_os::token::TokenHash::of(sender).0;
        self.dir.join(format!("{blob}.{}.part", hex::encode(&sender[..8])))
    }
}

/// Refuses a fetch of too much, or past its blob's end.
pub fn check_fetch(&FetchBlob { blob, offset, length, .. }: &FetchBlob) -> Result<(), Fault> {
    if length > MAX_FETCH_BYTES || offset.saturating_add(length.into()) > blob.size {
        return Err(Fault::new(ErrorCode::Invalid, "the part is too long, or past the end"));
    }
    Ok(())
}

/// Reads a stored manifest, which must still match its name.
pub fn parse_manifest(json: &[u8], name: BlobRef) -> io::Result<Manifest> {
    hashing::check(blob_of(json)?, name)?;
    Manifest::parse(json).map_err(io::Error::other)
}

impl PartialBlob {
    /// Where the next bytes go.
    pub fn offset(&self) -> u64 {
        self.resumed_at + self.file.size()
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.offset() + bytes.len() as u64 > self.blob.size {
            return Err(hashing::mismatch());
        }
        self.file.write_all(bytes)
    }

    /// Checks the whole blob, and stores it. After a mismatch the next transfer starts anew.
    pub fn finish(self) -> io::Result<()> {
        let Self { blob, path, target, file, resumed_at, _lock } = self;
        let found = if resumed_at == 0 { file.blob() } else { blob_of(File::open(&path)?)? };
        let checked = hashing::check(found, blob).and_then(|()| file.inner.sync_data());
        drop(file);
        checked.inspect_err(|_| drop(fs::remove_file(&path)))?;
        fs::rename(path, target)
    }
}
