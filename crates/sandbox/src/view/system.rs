//! The system's folders, and the job's own home and temporary files.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::{
    confine::{self, Access, NAME_SERVER},
    metadata,
};

use super::View;
use crate::real;

const TEMPORARY_VARIABLES: [&str; 5] =
    ["CLAUDE_CODE_TMPDIR", "TEMP", "TMP", "TMPDIR", "XDG_RUNTIME_DIR"];
/// How deep to look in `/etc` for files that only root may read.
const SECRET_DEPTH: usize = 4;

impl View<'_> {
    pub(super) fn add_system(&mut self) {
        confine::system_folders().for_each(|folder| self.show(folder, Access::Read));
        for folder in self.sandbox.checkouts.iter().chain([&self.real_home]) {
            self.rules.paths.entry(folder.clone()).or_insert(Access::Hidden);
        }
        if ac_os::service::user_id() == 0 {
            self.hidden.extend(root_secrets());
        }
        self.show("/etc/localtime".as_ref(), Access::Read);
        if !self.sandbox.backend.has_mounts() {
            self.show("/etc/resolv.conf".as_ref(), Access::Read);
            return;
        }
        let resolver = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let domains =
            resolver.lines().filter(|it| it.starts_with("search") || it.starts_with("domain"));
        let domains: String = domains.flat_map(|line| [line, "\n"]).collect();
        self.replace("/etc/resolv.conf", format!("nameserver {}\n{domains}", NAME_SERVER.ip()));
        // A user from a directory service is known only to a service that the job cannot reach.
        let user = ac_os::service::user_id();
        let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
        if !users.lines().any(|line| line.split(':').nth(2) == Some(&user.to_string()))
            && let Ok(name) = ac_os::service::account()
        {
            let home = self.home.display();
            self.replace("/etc/passwd", format!("{name}:x:{user}:{user}::{home}:/bin/sh\n{users}"));
        }
    }

    pub(super) fn add_own_folders(&mut self) -> io::Result<()> {
        let temporary = self.places.temporary;
        fs::create_dir_all(&self.own_home)?;
        metadata::allow_owner(&self.own_home)?;
        if self.covers_home {
            self.resolve(&self.home.clone());
            self.rules.paths.insert(self.real_home.clone(), Access::Private(self.own_home.clone()));
        } else {
            self.add_private(&self.own_home.clone());
            self.set("HOME", self.own_home.clone());
        }
        if self.sandbox.backend.has_mounts() {
            for path in ["/tmp", "/var/tmp"] {
                self.rules.paths.insert(path.into(), Access::Private(temporary.into()));
            }
            for name in TEMPORARY_VARIABLES {
                self.environment.entry(name.into()).and_modify(|it| *it = "/tmp".into());
            }
            return Ok(());
        }
        fs::create_dir_all(&self.rules.shared_memory)?;
        self.add_private(temporary);
        for name in TEMPORARY_VARIABLES {
            self.set(name, temporary);
        }
        // These two heed neither `TMPDIR` nor `HOME`.
        self.set("TMPPREFIX", temporary.join("zsh"));
        let java = self.environment.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        let [temporary, home] = [temporary, &self.own_home].map(Path::display);
        java.push(format!(" \"-Djava.io.tmpdir={temporary}\" \"-Duser.home={home}\""));
        Ok(())
    }
}

/// What root may read in `/etc`, and other users may not.
fn root_secrets() -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut walk = walkdir::WalkDir::new(real("/etc".as_ref())).max_depth(SECRET_DEPTH).into_iter();
    while let Some(entry) = walk.next() {
        let Some(entry) = entry.ok().filter(|it| !it.file_type().is_symlink()) else { continue };
        if entry.path().symlink_metadata().is_ok_and(|file| !metadata::is_public(&file)) {
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
            found.push(entry.into_path());
        }
    }
    found
}
