//! Works out what one command finds at each path, and prepares its own folders and variables.

mod owners_tools;
mod runtime;
mod system;
mod workspace;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs, io,
    path::{Component, Path, PathBuf},
};

use ac_os::{
    confine::{self, Access, Rules},
    metadata,
};
use cap_std::{ambient_authority, fs::Dir};

use crate::{Sandbox, installations, real};

/// The system's own limit.
const MAX_LINKS: usize = 40;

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
    view.rules.overlay_work = places.session.into();
    view.add_system();
    view.add_own_folders()?;
    view.add_work()?;
    view.add_tools()?;
    view.add_exceptions();
    view.add_runtime()?;
    view.finish()
}

impl View<'_> {
    /// Adds what the owner has allowed by name.
    fn add_exceptions(&mut self) {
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
            // The mount of the folder above shows it already.
            Access::Read if self.rules.backend.has_mounts() => {
                path.parent().is_some_and(|parent| *self.rules.access(parent) == Access::Read)
            }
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
            _ if access == Access::Read && self.is_hidden(&path) => {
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
        if ac_os::paths::is_surely_real(path) {
            return Some(path.components().collect());
        }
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

    /// Shows other content in the place of a file.
    fn replace(&mut self, path: impl AsRef<Path>, text: String) {
        if let Some(path) = self.resolve(path.as_ref()).filter(|it| it.is_file()) {
            self.rules.paths.insert(path, Access::Text(text));
        }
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

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.into(), value.into());
    }
}
