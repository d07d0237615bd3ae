//! Downloading a release from the machine's source. Nothing is parsed or run before it is verified.
//!
//! A source holds `vVERSION/` for each release, with its signed manifest and its archives, and
//! `CHANNEL/` with a copy of the newest manifest of that channel.

use std::{
    collections::BTreeMap,
    env::consts::{ARCH, OS},
    fs::File,
    io::{self, Read, Seek, Write},
    process::Command,
    time::Duration,
};

use ac_blobs::Hashing;
use ac_config::{Access, Channel, Credential, Folders, ReleaseKey, Source, UpdateSettings};
use ac_net::DownloadError;
use ac_os::{
    describe,
    run::{Limits, run},
};
use ac_protocol::{ErrorCode, Fault};
use flate2::read::GzDecoder;
use minisign_verify::Signature;
use semver::Version;
use serde::Deserialize;

use crate::{Releases, releases::MAX_PROGRAM_BYTES};

const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 64 << 10;
/// A virus scanner can delay a new program's first start for a long time.
const SMOKE_TEST_LIMITS: Limits = Limits { time: Duration::from_secs(60), output_bytes: 1024 };

pub struct Fetcher {
    source: Source,
    key: ReleaseKey,
    channel: Channel,
    console: Option<Access>,
}

#[derive(Deserialize)]
pub struct Manifest {
    name: String,
    pub version: Version,
    channel: String,
    /// By system, such as `linux-x86_64`.
    archives: BTreeMap<String, Archive>,
}

#[derive(Deserialize)]
struct Archive {
    file: String,
    size: u64,
    sha256: String,
}

impl Fetcher {
    pub fn new(folders: &Folders, settings: &UpdateSettings) -> Result<Self, Fault> {
        let (source, key) = settings.origin().ok_or_else(|| {
            let command = folders.command("upgrade --check --source URL --key KEY");
            let message = format!(
                "this machine has no source of releases; its owner can set one with {command}"
            );
            Fault::new(ErrorCode::Unsupported, message)
        })?;
        Ok(Self {
            source: source.clone(),
            key: key.clone(),
            channel: settings.channel().clone(),
            console: Credential::load(folders).ok().flatten().map(|credential| credential.access),
        })
    }

    /// Downloads and verifies the manifest of a version, or of the newest in the machine's channel.
    pub async fn manifest(&self, version: Option<&Version>) -> Result<Manifest, Fault> {
        let folder = version.map_or_else(|| self.channel.to_string(), |it| format!("v{it}"));
        let mut text = Vec::new();
        let mut signature = Vec::new();
        self.get(&folder, MANIFEST, MAX_MANIFEST_BYTES, &mut text).await?;
        self.get(&folder, &format!("{MANIFEST}.minisig"), MAX_MANIFEST_BYTES, &mut signature)
            .await?;
        Signature::decode(&String::from_utf8_lossy(&signature))
            .and_then(|signature| self.key.key.verify(&text, &signature, false))
            .map_err(|error| {
                bad(format!("its manifest is not signed by this machine's key ({error})"))
            })?;
        let manifest: Manifest = serde_json::from_slice(&text)
            .map_err(|error| bad(format!("its manifest is unreadable ({error})")))?;
        // A signed manifest can still be served in another's place.
        if manifest.name != "ac-agent" || version.is_some_and(|it| *it != manifest.version) {
            return Err(bad(format!(
                "its manifest is that of {} {}",
                manifest.name, manifest.version
            )));
        }
        if !self.channel.accepts(&manifest.channel) {
            let Manifest { version, channel, .. } = &manifest;
            let ours = &self.channel;
            let message =
                format!("{version} is a {channel} release, and this machine's channel is {ours}");
            return Err(Fault::new(ErrorCode::Policy, message));
        }
        Ok(manifest)
    }

    /// Downloads a release, checks that it runs here, and returns its name among `releases`.
    pub async fn stage(&self, manifest: &Manifest, releases: &Releases) -> Result<String, Fault> {
        let system = format!("{OS}-{ARCH}");
        let version = manifest.version.to_string();
        let archive = manifest.archives.get(&system).ok_or_else(|| {
            Fault::new(
                ErrorCode::Unsupported,
                format!("release {version} has no build for {system}"),
            )
        })?;
        let failed = |error: io::Error| {
            Fault::new(ErrorCode::DownloadFailed, format!("cannot keep the download: {error}"))
        };
        let mut download = Hashing::new(tempfile::tempfile().map_err(failed)?);
        let limit = archive.size.min(MAX_PROGRAM_BYTES);
        self.get(&format!("v{version}"), &archive.file, limit, &mut download).await?;
        if !download.blob().digest.to_string().eq_ignore_ascii_case(&archive.sha256) {
            return Err(bad(format!("{} is cut short or altered", archive.file)));
        }
        let name = unpack(download.inner, &version, releases)?;
        smoke_test(releases, &name, &version).await.inspect_err(|_| releases.discard(&name))?;
        Ok(name)
    }

    async fn get(
        &self,
        folder: &str,
        file: &str,
        limit: u64,
        sink: &mut impl Write,
    ) -> Result<(), Fault> {
        let mut length = 0;
        let mut take = |bytes: &[u8]| {
            length += bytes.len() as u64;
            if length > limit {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                sink.write_all(bytes)
            }
        };
        let fetched = match &self.source {
            Source::Url(base) => {
                let url =
                    base.join(&format!("{folder}/{file}")).map_err(|it| bad(it.to_string()))?;
                ac_net::download(url, self.console.as_ref(), take).await
            }
            Source::Folder(base) => File::open(base.join(folder).join(file))
                .and_then(|mut file| {
                    let mut chunk = vec![0; 256 << 10];
                    while let len @ 1.. = file.read(&mut chunk)? {
                        take(&chunk[..len])?;
                    }
                    Ok(())
                })
                .map_err(DownloadError::from),
        };
        if length > limit {
            return Err(bad(format!("{file} is longer than it may be")));
        }
        fetched.map_err(|error| {
            let message =
                format!("cannot get {folder}/{file} from {}: {}", self.source, describe(&error));
            Fault::new(ErrorCode::DownloadFailed, message)
        })
    }
}

/// Extracts only the program, so that no path from the archive is ever written to.
fn unpack(mut file: File, version: &str, releases: &Releases) -> Result<String, Fault> {
    let unreadable = |error: io::Error| bad(format!("its archive is unreadable ({error})"));
    file.rewind().map_err(unreadable)?;
    let mut archive = tar::Archive::new(GzDecoder::new(file));
    for entry in archive.entries().map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let path = entry.path().map_err(unreadable)?;
        if path.components().count() == 2 && path.ends_with(Releases::program_name()) {
            return Ok(releases.add(version, entry)?);
        }
    }
    Err(bad("its archive holds no program".into()))
}

async fn smoke_test(releases: &Releases, name: &str, version: &str) -> Result<(), Fault> {
    let mut command = Command::new(releases.program(name));
    command.arg("--version");
    let cause = match run(command, SMOKE_TEST_LIMITS).await {
        Ok(ran) if ran.stdout.text().trim() == format!("ac-agent {version}") => return Ok(()),
        Ok(ran) if ran.status.success() => {
            return Err(bad(format!("its program says that it is {:?}", ran.stdout.text().trim())));
        }
        Ok(ran) => format!("{} {}", ran.status, ran.stderr.text().trim()),
        Err(error) => error.to_string(),
    };
    Err(Fault::new(
        ErrorCode::StartFailed,
        format!("{version} does not run on this machine: {cause}"),
    ))
}

fn bad(cause: String) -> Fault {
    Fault::new(ErrorCode::BadRelease, format!("the release was refused, because {cause}"))
}
