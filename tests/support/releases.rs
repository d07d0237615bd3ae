//! Signed releases to upgrade to.

use std::{
    env::consts::{ARCH, OS},
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use minisign::KeyPair;
use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

/// A folder of releases, and the key that signs them.
pub struct Source {
    dir: TempDir,
    keys: KeyPair,
}

impl Source {
    pub fn new() -> Self {
        Self {
            dir: TempDir::new().unwrap(),
            keys: KeyPair::generate_unencrypted_keypair().unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn key(&self) -> String {
        self.keys.pk.to_base64()
    }

    /// For `agent.toml`.
    pub fn settings(&self) -> String {
        format!("update.source = {:?}\nupdate.key = '{}'", self.dir.path(), self.key())
    }

    pub fn publish(&self, version: &str, channel: &str, program: &[u8]) {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        let mut header = tar::Header::new_gnu();
        header.set_size(program.len() as u64);
        archive.append_data(&mut header, "top/ac-agent", program).unwrap();
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let entry = json!({ "file": "archive", "size": archive.len(), "sha256": hex::encode(Sha256::digest(&archive)) });
        let archives = json!({ format!("{OS}-{ARCH}"): entry });
        let manifest = json!({ "name": "ac-agent", "version": version, "channel": channel, "archives": archives }).to_string();
        let signature = minisign::sign(None, &self.keys.sk, manifest.as_bytes(), None, None)
            .unwrap()
            .into_string();
        for folder in [self.path(&format!("v{version}")), self.path(channel)] {
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("manifest.json"), &manifest).unwrap();
            fs::write(folder.join("manifest.json.minisig"), &signature).unwrap();
        }
        fs::write(self.path(&format!("v{version}/archive")), archive).unwrap();
    }
}

/// A program that says it is this version, and otherwise fails.
pub fn stub_binary(version: &str) -> Vec<u8> {
    format!("#!/bin/sh\n[ \"$1\" = --version ] && echo ac-agent {version}\n").into()
}

/// The real binary as another version, with further texts replaced by others of their length.
pub fn binary_with_version(version: &str, edits: &[(&str, &str)]) -> Vec<u8> {
    copy_with_version(&super::binary(), version, edits)
}

pub fn copy_with_version(binary: &Path, version: &str, edits: &[(&str, &str)]) -> Vec<u8> {
    let mut program = fs::read(binary).unwrap();
    let (old, new) =
        (concat!("ac-agent/", env!("CARGO_PKG_VERSION")), format!("ac-agent/{version}"));
    for (old, new) in [(old, &*new)].iter().chain(edits) {
        let places: Vec<_> = memchr::memmem::find_iter(&program, old).collect();
        assert!(!places.is_empty(), "{old} is not in the binary");
        places
            .into_iter()
            .for_each(|at| program[at..at + old.len()].copy_from_slice(new.as_bytes()));
    }
    program
}

/// Serves a folder over HTTP, each file by way of a redirect, as release hosts do. Gives its URL.
pub fn serve_folder(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/releases", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let file =
                path.strip_prefix("/store?file=").and_then(|name| fs::read(folder.join(name)).ok());
            let status = match (path.strip_prefix("/releases/"), &file) {
                (Some(name), _) => format!("302 Found\r\nlocation: /store?file={name}"),
                (_, Some(_)) => "200 OK".into(),
                _ => "404 Not Found".into(),
            };
            let body = file.unwrap_or_default();
            let head = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    url
}
