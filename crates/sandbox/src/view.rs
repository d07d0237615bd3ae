//! Works out what one command finds at each path, and prepares its own folders and variables.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs, io,
    path::{Component, Path, PathBuf},
};

use ac_git_folder::{GitFolders, JobSettings};
use ac_os::{
    confine::{self, Access, Backend, NAME_SERVER, Rules},
    metadata,
};
use ac_protocol::job::Permission;
use cap_std::{ambient_authority, fs::Dir};

use crate::{
    Sandbox, installations, placeholders, real,
    session::GIT_LAYER,
    settings_files, short_name,
    tools::{CERTIFICATE_VARIABLES, FOLDERS, SETTINGS_VARIABLES, ToolFolder},
};

/// The system's own limit.
const MAX_LINKS: usize = 40;
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
const MAX_SETTINGS_FILES: usize = 64;
/// How deep to look in `/etc` for files that only root may read.
const SECRET_DEPTH: usize = 4;
/// The same settings as [`ac_git_folder::Watch`] protects, for a backend that cannot ask it.
const GIT_SETTINGS_PATTERN: &str = "(/(modules/.+|worktrees/[^/]+))?/(branches|commondir|config|\
    config\\.worktree|gitdir|hooks|info/attributes|info/exclude|objects/info/alternates|remotes)(/|$)";

pub type Environment = BTreeMap<OsString, OsString>;

/// The folders of one session.
pub struct Places<'a> {
    pub session: &'a Path,
    /// Holds the job's `home`, and its `layers` over the owner's tools.
    pub lasting: &'a Path,
    pub temporary: &'a Path,
}

struct View<'a> {
    sandbox: &'a Sandbox,
    places: &'a Places<'a>,
    rules: Rules,
    environment: &'a mut Environment,
    /// The owner's home, as `HOME` has it and as a real path.
    home: PathBuf,
    real_home: PathBuf,
    /// The job's home, at the path where the agent finds it.
    own_home: PathBuf,
    /// The job has its home at the owner's path. Otherwise its `HOME` is another folder, with links.
    covers_home: bool,
    hidden: BTreeSet<PathBuf>,
    shown_in_home: BTreeMap<PathBuf, PathBuf>,
}

pub fn build(
    sandbox: &Sandbox,
    places: &Places,
    environment: &mut Environment,
) -> io::Result<Rules> {
    let home = environment.get(&OsString::from("HOME")).map(PathBuf::from);
    let home = home.filter(|it| it.is_absolute()).unwrap_or_else(ac_config::home);
    let real_home = real(&home);
    let mut view = View {
        sandbox,
        places,
        rules: Rules::new(sandbox.backend, places.temporary.join(".shm")),
        environment,
        covers_home: sandbox.backend.has_mounts()
            && real_home.parent().is_some()
            && real_home != *"/tmp",
        own_home: places.lasting.join("home"),
        home,
        real_home,
        hidden: sandbox.hidden.iter().cloned().collect(),
        shown_in_home: BTreeMap::new(),
    };
    view.rules.overlay_work = places.session.join("overlays");
    view.add_system()?;
    view.add_own_folders()?;
    view.add_work()?;
    view.add_tools()?;
    view.add_exceptions()?;
    view.finish()
}

impl View<'_> {
    fn add_system(&mut self) -> io::Result<()> {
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
            return Ok(());
        }
        let resolver = fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
        let domains =
            resolver.lines().filter(|it| it.starts_with("search") || it.starts_with("domain"));
        let domains: String = domains.flat_map(|line| [line, "\n"]).collect();
        self.replace("/etc/resolv.conf", &format!("nameserver {}\n{domains}", NAME_SERVER.ip()))?;
        // A user from a directory service is known only to a service that the job cannot reach.
        let user = ac_os::service::user_id();
        let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
        if !users.lines().any(|line| line.split(':').nth(2) == Some(&user.to_string()))
            && let Ok(name) = ac_os::service::account()
        {
            let home = self.home.display();
            self.replace(
                "/etc/passwd",
                &format!("{name}:x:{user}:{user}::{home}:/bin/sh\n{users}"),
            )?;
        }
        Ok(())
    }

    fn add_own_folders(&mut self) -> io::Result<()> {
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
            for name in ["CLAUDE_CODE_TMPDIR", "TEMP", "TMP", "TMPDIR", "XDG_RUNTIME_DIR"] {
                self.environment.entry(name.into()).and_modify(|it| *it = "/tmp".into());
            }
            return Ok(());
        }
        fs::create_dir_all(&self.rules.shared_memory)?;
        self.add_private(temporary);
        for name in ["CLAUDE_CODE_TMPDIR", "TEMP", "TMP", "TMPDIR", "XDG_RUNTIME_DIR"] {
            self.set(name, temporary);
        }
        // These two heed neither `TMPDIR` nor `HOME`.
        self.set("TMPPREFIX", temporary.join("zsh"));
        let java = self.environment.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        let [temporary, home] = [temporary, &self.own_home].map(Path::display);
        java.push(format!(" \"-Djava.io.tmpdir={temporary}\" \"-Duser.home={home}\""));
        Ok(())
    }

    fn add_work(&mut self) -> io::Result<()> {
        let sandbox = self.sandbox;
        sandbox.private.iter().for_each(|folder| self.add_private(folder));
        sandbox.writable.iter().for_each(|folder| self.grant(folder, Access::Write));
        if sandbox.permission == Permission::ReadOnly {
            sandbox.workspace.iter().for_each(|folder| self.grant(folder, Access::Read));
        }
        if let Some(git) = &sandbox.git {
            git.alternates().iter().for_each(|folder| self.show(folder, Access::Read));
            self.add_git_folders(git);
            self.prepare_git_layer(git)?;
        }
        if sandbox.writable.is_empty() || sandbox.trusts_git {
            return Ok(());
        }
        let settings = JobSettings(self.places.session.join("git-settings"));
        settings.create(sandbox.git.as_ref().map(|git| &*git.common))?;
        self.rules.paths.insert(settings.0.clone(), Access::Read);
        let count = self.variable("GIT_CONFIG_COUNT").and_then(|it| it.to_str()?.parse().ok());
        let count: u16 = count.unwrap_or(0);
        self.set(&format!("GIT_CONFIG_KEY_{count}"), "include.path");
        self.set(&format!("GIT_CONFIG_VALUE_{count}"), settings.file());
        self.set("GIT_CONFIG_COUNT", count.saturating_add(1).to_string());
        Ok(())
    }

    fn add_git_folders(&mut self, git: &GitFolders) {
        let GitFolders { work_tree, own, common, branch } = git;
        let (paths, pointer) = (&mut self.rules.paths, work_tree.join(".git"));
        match self.sandbox.backend {
            _ if self.sandbox.permission == Permission::ReadOnly => {
                self.grant(common, Access::Read)
            }
            Backend::Namespaces => {
                paths.insert(pointer, Access::Read);
                paths.insert(common.clone(), Access::Overlay(self.places.session.join(GIT_LAYER)));
            }
            Backend::Landlock => drop(paths.insert(common.clone(), Access::Write)),
            Backend::Seatbelt => {
                paths.insert(
                    common.clone(),
                    if git.is_linked() { Access::Read } else { Access::Write },
                );
                let branch = branch
                    .iter()
                    .flat_map(|it| [it.clone(), format!("{it}.lock"), format!("logs/{it}")]);
                let shared = ["objects", "lfs", "packed-refs.lock"]
                    .map(String::from)
                    .into_iter()
                    .chain(branch);
                paths.extend(
                    shared
                        .map(|it| common.join(it))
                        .chain([own.clone()])
                        .map(|it| (it, Access::Write)),
                );
                self.rules.read_only_patterns.extend([
                    format!("^{}$", escaped(&pointer)),
                    format!("^{}(/modules|/worktrees)?$", escaped(common)),
                    format!("^{}{GIT_SETTINGS_PATTERN}", escaped(common)),
                ]);
            }
        }
    }

    /// Records where the repository stands, and keeps the credentials in its config from the job.
    fn prepare_git_layer(&mut self, git: &GitFolders) -> io::Result<()> {
        let config = git.common.join("config");
        let text = fs::read_to_string(&config).unwrap_or_default();
        let kept = Some(settings_files::without_remote_credentials(&text)).filter(|it| *it != text);
        match self.rules.paths.get(&git.common) {
            Some(Access::Overlay(layer)) => {
                fs::create_dir_all(layer.join("upper"))?;
                ac_git_folder::take_snapshot(git, layer)?;
                kept.map_or(Ok(()), |kept| fs::write(layer.join("upper/config"), kept))
            }
            _ if !self.sandbox.backend.has_mounts() || self.sandbox.trusts_git => Ok(()),
            _ => kept.map_or(Ok(()), |kept| self.replace(&config.to_string_lossy(), &kept)),
        }
    }

    fn add_tools(&mut self) -> io::Result<()> {
        FOLDERS.iter().try_for_each(|folder| self.add_tool_folder(folder))?;
        for name in CERTIFICATE_VARIABLES {
            self.path_variable(name).inspect(|path| self.show(path, Access::Read));
        }
        for name in SETTINGS_VARIABLES {
            if let Some(file) = self.path_variable(name) {
                let copy = Path::new(".config/ac-agent").join(name);
                self.copy_settings(&file, &self.own_home.clone(), &copy)?;
                let home = if self.covers_home { &self.home } else { &self.own_home };
                self.set(name, home.join(copy));
            }
        }
        let search_path = self.variable("PATH").unwrap_or_default();
        for folder in std::env::split_paths(&search_path).filter(|it| it.is_absolute()) {
            let real_folder = real(&folder);
            if self.real_home.starts_with(&real_folder) || self.is_writable(&real_folder) {
                continue;
            }
            let is_shown = |path: &Path| self.rules.access(path).shows_real_files();
            let found = installations::of(&folder, &self.real_home, is_shown);
            found.iter().for_each(|path| self.show(path, Access::Read));
        }
        // A login shell resets the `PATH`, and the owner's start-up files are not there to restore it.
        let profile =
            format!("export PATH='{}'\n", search_path.to_string_lossy().replace('\'', r"'\''"));
        for name in [".profile", ".zprofile"].iter().filter(|_| !search_path.is_empty()) {
            write_in(&self.own_home, name.as_ref(), &profile)?;
        }
        Ok(())
    }

    fn add_tool_folder(&mut self, folder: &ToolFolder) -> io::Result<()> {
        let usual = Some(self.home.join(folder.default));
        let usual = usual.filter(|_| !folder.default.is_empty() || folder.variable.is_empty());
        let chosen = self.path_variable(folder.variable);
        let Some(top) = chosen.clone().or(usual) else { return Ok(()) };
        let is_whole = folder.installed == "." || folder.caches == ".";
        if !folder.variable.is_empty() && self.is_writable(&real(&top))
            || chosen.is_none() && !top.exists()
        {
            return Ok(());
        }
        // Where the job's own version of the folder is: one of its folders, and a path in that.
        let mut own = (self.own_home.clone(), PathBuf::from(folder.default));
        match top.strip_prefix(&self.home) {
            Ok(inside) if self.covers_home => own.1 = inside.into(),
            _ if chosen.is_none() || folder.installed == "." => {}
            _ if !self.covers_home => {
                drop(self.environment.remove(&OsString::from(folder.variable)))
            }
            _ if is_whole && top.exists() || self.real_home.starts_with(real(&top)) => {}
            _ => {
                own = (self.places.lasting.join("relocated").join(folder.variable), PathBuf::new());
                fs::create_dir_all(&own.0)?;
                if let Some(path) = self.resolve(&top) {
                    self.rules.paths.entry(path).or_insert(Access::Private(own.0.clone()));
                }
            }
        }
        let caches = if self.covers_home { folder.caches } else { "" };
        for part in folder.installed.split_whitespace().chain(caches.split_whitespace()) {
            let path: PathBuf = top.join(part).components().collect();
            if !path.exists() || self.real_home.starts_with(real(&path)) {
                continue;
            }
            let layer = self.places.lasting.join("layers").join(short_name(&path));
            self.show(&path, if self.covers_home { Access::Overlay(layer) } else { Access::Read });
            if !self.covers_home && !is_whole {
                self.shown_in_home.insert(own.1.join(part), real(&path));
            }
        }
        let mut settings = folder.settings.split_whitespace();
        settings.try_for_each(|name| self.copy_settings(&top.join(name), &own.0, &own.1.join(name)))
    }

    /// Copies a settings file without its credentials, with those that it includes.
    fn copy_settings(&mut self, file: &Path, folder: &Path, name: &Path) -> io::Result<()> {
        let is_git = file.ends_with(".gitconfig")
            || file.ends_with("git/config")
            || name.ends_with("GIT_CONFIG_GLOBAL");
        let mut pending = vec![(file.to_owned(), folder.to_owned(), name.to_owned())];
        for _ in 0..MAX_SETTINGS_FILES {
            let Some((file, folder, name)) = pending.pop() else { break };
            let is_small =
                file.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SETTINGS_BYTES);
            let is_closed =
                |path: PathBuf| self.is_hidden(&path) && !self.sandbox.openable.contains(&path);
            if !is_small || is_closed(real(&file)) {
                continue;
            }
            let text = String::from_utf8_lossy(&fs::read(&file).unwrap_or_default()).into_owned();
            let mut kept = settings_files::without_credentials(&file, &text);
            // Some tools find the original through the folders above the workspace.
            if !self.covers_home && kept == text && file.starts_with(&self.home) {
                self.rules.paths.entry(real(&file)).or_insert(Access::Read);
            }
            for (named, is_include) in
                settings_files::named_by_git(&kept, &file, &self.home).iter().filter(|_| is_git)
            {
                match named.strip_prefix(&self.home) {
                    Ok(inside) if *is_include => {
                        kept = kept
                            .replace(&*named.to_string_lossy(), &format!("~/{}", inside.display()));
                        pending.push((named.clone(), self.own_home.clone(), inside.into()));
                    }
                    _ if *is_include || self.real_home.starts_with(real(named)) => {}
                    _ => self.show(named, Access::Read),
                }
            }
            write_in(&folder, &name, &kept)?;
        }
        Ok(())
    }

    /// Adds what the owner has allowed by name, and what a runtime needs.
    fn add_exceptions(&mut self) -> io::Result<()> {
        let sandbox = self.sandbox;
        for path in &sandbox.readable {
            let real_path = real(path);
            let is_opened = |it: &&PathBuf| real_path.starts_with(it);
            let is_closed =
                self.hidden.iter().filter(is_opened).any(|it| !sandbox.openable.contains(it));
            if !is_closed {
                self.grant(path, Access::Read);
            }
        }
        let Some(needs) = &sandbox.runtime else { return Ok(()) };
        for (paths, access) in [(&needs.writable, Access::Write), (&needs.readable, Access::Read)] {
            for path in paths {
                let real_path = real(path);
                self.hidden
                    .retain(|it| !it.starts_with(&real_path) || !sandbox.openable.contains(it));
                self.grant(path, access.clone());
            }
        }
        self.hidden.extend(needs.hidden.iter().map(|path| real(path)));
        if !needs.keys.is_empty() {
            let folder = self.places.session.join(placeholders::FOLDER);
            fs::create_dir_all(&folder)?;
            self.rules.paths.insert(folder, Access::Read);
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<Rules> {
        // What is hidden needs a rule only where it would be seen.
        let shown_above = |rules: &Rules, path: &Path| {
            path.parent().is_some_and(|parent| rules.access(parent).shows_real_files())
        };
        for path in std::mem::take(&mut self.hidden) {
            if shown_above(&self.rules, &path) {
                self.rules.paths.entry(path).or_insert(Access::Hidden);
            }
        }
        let is_needless = |(path, access): &(&PathBuf, &Access)| match access {
            Access::Hidden => !shown_above(&self.rules, path) || !path.exists(),
            Access::Link(_) => shown_above(&self.rules, path) || !self.rules.backend.has_mounts(),
            _ => false,
        };
        let needless: Vec<_> =
            self.rules.paths.iter().filter(is_needless).map(|it| it.0.clone()).collect();
        self.rules.paths.retain(|path, _| !needless.contains(path) && path.to_str().is_some());
        if !self.covers_home {
            let home = Dir::open_ambient_dir(&self.own_home, ambient_authority())?;
            // One that lies below another link fails, and is not needed.
            for (name, target) in self.shown_in_home.iter().filter(|it| it.1.exists()) {
                let _ = name.parent().map(|parent| home.create_dir_all(parent));
                let _ = home.remove_file(name);
                let _ = metadata::link(&home, name, target);
            }
        }
        Ok(self.rules)
    }

    /// Shows a path, unless it is hidden.
    fn show(&mut self, path: &Path, access: Access) {
        if path.exists() && !self.is_hidden(&real(path)) {
            self.grant(path, access);
        }
    }

    /// Shows a path, even if a folder above it is hidden.
    fn grant(&mut self, written: &Path, access: Access) {
        let Some(path) = self.resolve(written) else { return };
        // The job's own home must stay in its place.
        if self.real_home.starts_with(&path) && access == Access::Read {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path());
            for entry in entries.filter(|it| !confine::is_special_folder(it)) {
                match fs::read_link(&entry) {
                    Ok(target) => {
                        self.rules.paths.entry(entry).or_insert(Access::Link(target));
                    }
                    Err(_) => self.show(&entry, Access::Read),
                }
            }
            return;
        }
        if let Ok(inside) = written.strip_prefix(&self.home).or(path.strip_prefix(&self.real_home))
        {
            self.shown_in_home.insert(inside.into(), path.clone());
        }
        let is_covered = match self.rules.rule(&path) {
            _ if self.hidden.iter().any(|hidden| path.starts_with(hidden))
                && access == Access::Read =>
            {
                matches!(self.rules.rule(&path), (top, it) if it.shows_real_files() && self.is_hidden(top))
            }
            (_, Access::Write) => true,
            (_, Access::Overlay(_)) => access != Access::Write,
            (_, Access::Read) => access == Access::Read,
            (top, Access::Private(_)) => top == path && access == Access::Read,
            _ => false,
        };
        if !is_covered {
            self.rules.paths.insert(path, access);
        }
    }

    /// Finds a path's real one, and makes the job see the links on the way there.
    ///
    /// It returns `None` if a job could have planted one of them.
    fn resolve(&mut self, path: &Path) -> Option<PathBuf> {
        let mut resolved = PathBuf::new();
        let mut rest = path.to_owned();
        let mut links = 0;
        loop {
            let mut parts = rest.components();
            match parts.next() {
                None => return Some(resolved),
                Some(Component::ParentDir) => drop(resolved.pop()),
                Some(Component::CurDir) => {}
                Some(part) => resolved.push(part),
            }
            rest = parts.as_path().into();
            let Ok(target) = fs::read_link(&resolved) else { continue };
            links += 1;
            let folder = resolved.parent()?.to_owned();
            let is_system =
                self.rules.access(&folder) == &Access::Read && !folder.starts_with(&self.real_home);
            let is_planted = self.is_writable(&folder)
                || !is_system && installations::is_in_checkout(&folder, &self.real_home);
            if links > MAX_LINKS || is_planted {
                return None;
            }
            rest = target.join(rest);
            self.rules.paths.entry(resolved).or_insert(Access::Link(target));
            resolved = folder;
        }
    }

    /// Shows other content in the place of one of the system's files.
    fn replace(&mut self, path: &str, content: &str) -> io::Result<()> {
        let Some(path) = self.resolve(path.as_ref()).filter(|it| it.is_file()) else {
            return Ok(());
        };
        let file = self.places.session.join(short_name(&path));
        fs::write(&file, content)?;
        self.rules.paths.insert(path, Access::Replaced(file));
        Ok(())
    }

    fn add_private(&mut self, folder: &Path) {
        self.rules.paths.insert(folder.into(), Access::Private(folder.into()));
    }

    fn is_hidden(&self, path: &Path) -> bool {
        path.ancestors().any(|it| self.hidden.contains(it))
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.sandbox.writable.iter().any(|root| path.starts_with(root))
    }

    fn variable(&self, name: &str) -> Option<OsString> {
        self.environment.get(&OsString::from(name)).cloned()
    }

    /// `GOPATH` is a list, whose first entry is the one that is written.
    fn path_variable(&self, name: &str) -> Option<PathBuf> {
        std::env::split_paths(&self.variable(name)?).next().filter(|path| path.is_absolute())
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.into(), value.into());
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

/// Writes a file in a folder of the job's, where an earlier job may have left anything.
fn write_in(folder: &Path, name: &Path, content: &str) -> io::Result<()> {
    let dir = Dir::open_ambient_dir(folder, ambient_authority())?;
    let is_plain =
        dir.symlink_metadata(name).is_ok_and(|it| it.is_file() && it.len() == content.len() as u64);
    if is_plain && dir.read(name).is_ok_and(|old| old == content.as_bytes()) {
        return Ok(());
    }
    let _ = name.parent().map(|parent| dir.create_dir_all(parent));
    let _ = dir.remove_file(name);
    // If a job has put something in the way, only its repository's later jobs go without.
    match dir.write(name, content) {
        Err(error) if ac_os::files::is_disk_full(&error) => Err(error),
        _ => Ok(()),
    }
}

/// A path as a regular expression.
fn escaped(path: &Path) -> String {
    let escape = |it: char| r"\.[]{}()*+?^$|".contains(it).then_some('\\').into_iter().chain([it]);
    path.to_string_lossy().chars().flat_map(escape).collect()
}
