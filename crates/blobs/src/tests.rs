use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use ac_protocol::{
    Frame, Id,
    fetch::Fetched,
    files::{Entry, EntryKind, Manifest},
};
use cap_std::{ambient_authority, fs::Dir};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::*;

fn tree(files: &[&str]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for name in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    dir
}

/// Returns whether this system lets the user make links.
fn link(dir: &Path, name: &str, target: impl AsRef<Path>) -> bool {
    let dir = Dir::open_ambient_dir(dir, ambient_authority()).unwrap();
    ac_os::metadata::link(&dir, name.as_ref(), target.as_ref()).is_ok()
        && dir.read_link_contents(name).is_ok()
}

fn select(dir: &Path, patterns: &[&str]) -> Selection {
    let patterns: Vec<_> = patterns.iter().map(|it| Pattern::parse(it).unwrap()).collect();
    Selection::of(dir, &patterns, &|path| path == Path::new("hidden")).unwrap()
}

#[test]
fn patterns_choose_as_a_shell_does_and_a_folder_stands_for_all_in_it() {
    let dir = tree(&["a.log", "out/b.log", "out/deep/c.log", "out/[id].js", "hidden/d.log"]);
    for (pattern, expected) in [
        ("*.log", &["a.log"][..]),
        ("**/*.log", &["a.log", "out/b.log", "out/deep/c.log"]),
        ("./out/", &["out/[id].js", "out/b.log", "out/deep/c.log"]),
        ("out/**", &["out/[id].js", "out/b.log", "out/deep/c.log"]),
        ("out/*.{log,txt}", &["out/b.log"]),
        ("out/[id].js", &["out/[id].js"]),
    ] {
        let selection = select(dir.path(), &[pattern]);
        assert_eq!(Vec::from_iter(selection.found.keys()), expected, "{pattern}");
        assert!(selection.unmatched.is_empty() && selection.problems.is_empty(), "{pattern}");
    }
    assert_eq!(
        select(dir.path(), &["a.log", "*.txt", "hidden/*"]).unmatched,
        ["*.txt", "hidden/*"]
    );
}

#[test]
fn a_link_stays_a_link_or_becomes_its_file_and_never_leads_outside() {
    let outside = tree(&["key"]);
    let dir = tree(&["out/lib.so.1", "build/app", "hidden/key"]);
    if !link(dir.path(), "out/lib.so", "lib.so.1") {
        return;
    }
    link(dir.path(), "out/app", "../build/app");
    link(dir.path(), "out/key", outside.path().join("key"));
    link(dir.path(), "out/folder", outside.path());
    link(dir.path(), "out/secret", "../hidden/key");
    let selection = select(dir.path(), &["out", "out/folder/*"]);
    assert_eq!(Vec::from_iter(selection.found.keys()), ["out/app", "out/lib.so", "out/lib.so.1"]);
    assert_eq!(selection.found["out/lib.so"], Found::Link { target: "lib.so.1".into() });
    assert!(
        matches!(&selection.found["out/app"], Found::File { source, .. } if source == "build/app")
    );
    let mut left_out: Vec<_> = selection.problems.iter().map(|it| &*it.0).collect();
    left_out.sort_unstable();
    assert_eq!(left_out, ["out/folder", "out/key", "out/secret"]);
    assert_eq!(selection.unmatched, ["out/folder/*"]);
}

#[test]
fn unpacking_writes_through_no_link_and_leaves_no_wrong_file() {
    let outside = tree(&["kept"]);
    let dir = tree(&[]);
    fs::hard_link(outside.path().join("kept"), dir.path().join("hard")).unwrap();
    let unpacker = Unpacker::open(dir.path()).unwrap();
    let kind = EntryKind::File { blob: blob_of(&b"new"[..]).unwrap(), executable: false };
    let write = |path: &str, content: &[u8]| {
        unpacker.begin(&Entry::new(path.into(), kind.clone()))?.unwrap().copy_from(content)
    };
    write("hard", b"new").unwrap();
    assert!(is_mismatch(&write("wrong", b"old").unwrap_err()));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    if link(dir.path(), "soft", outside.path().join("kept")) {
        link(dir.path(), "folder", outside.path());
        write("soft", b"new").unwrap();
        assert!(write("folder/kept", b"new").unwrap_err().to_string().contains("is a link"));
    }
    assert_eq!(fs::read(outside.path().join("kept")).unwrap(), b"kept");
}

/// A fetcher whose peer serves a store, counts the bytes, and hangs up once it has sent `limit`.
fn connect(store: BlobStore, sent: Arc<AtomicU64>, limit: u64) -> Fetcher {
    let (sender, mut frames) = mpsc::unbounded_channel();
    let fetcher = Fetcher::new(move |frame| drop(sender.send(frame)));
    let asker = fetcher.clone();
    tokio::spawn(async move {
        while let Some(Frame::FetchBlob(fetch)) = frames.recv().await
            && sent.fetch_add(fetch.length.into(), Ordering::Relaxed) < limit
        {
            asker.handle(Fetched::new(fetch.id.clone(), store.serve(&fetch).await));
        }
        asker.close();
    });
    fetcher
}

#[tokio::test]
async fn a_transfer_resumes_mends_a_damaged_start_and_repeats_no_blob() {
    let dir = tree(&[]);
    let [theirs, ours] = ["theirs", "ours"].map(|name| BlobStore::new(dir.path().join(name)));
    let content: Vec<_> = (0..12u32 << 20).map(|it| (it % 251) as u8).collect();
    let blob = theirs.add(&*content).unwrap();
    let file = |path: &str| Entry::new(path.into(), EntryKind::File { blob, executable: false });
    let manifest = Arc::new(Manifest::new(vec![file("a"), file("b")]));
    let fill = async |limit| {
        let sent = Arc::<AtomicU64>::default();
        let fetcher = connect(theirs.clone(), sent.clone(), limit);
        let filled = fetcher
            .fill(&ours, &Id::console_plugin(), manifest.clone(), "peer", IfStored::Skip)
            .await;
        (filled, sent.load(Ordering::Relaxed))
    };
    assert!(matches!(fill(8 << 20).await.0, Err(FetchError::Disconnected)));
    let received = ours.received(blob, "peer");
    assert!(received >= 4 << 20 && !ours.has(blob), "{received}");
    assert_eq!(fill(u64::MAX).await.1, blob.size - received);
    assert!(fs::read(ours.path(blob)).unwrap() == content);
    assert_eq!(fill(u64::MAX).await.1, 0);

    fs::remove_file(ours.path(blob)).unwrap();
    ours.receive(blob, "peer", IfStored::Skip).await.unwrap().unwrap().append(b"damaged").unwrap();
    fill(u64::MAX).await.0.unwrap();
    assert!(fs::read(ours.path(blob)).unwrap() == content);

    fs::remove_file(ours.path(blob)).unwrap();
    fs::write(theirs.path(blob), vec![0; content.len()]).unwrap();
    assert!(matches!(fill(u64::MAX).await.0, Err(FetchError::Refused(_))));
    assert_eq!(ours.files().count(), 0);
}
