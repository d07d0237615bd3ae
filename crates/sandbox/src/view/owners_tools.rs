//! The owner's tools, their caches and their settings.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::confine::Access;
use cap_std::{ambient_authority, fs::Dir};

use super::View;
use crate::{
    installations, real, settings_files, short_name,
    tools::{CERTIFICATE_VARIABLES, FOLDERS, SETTINGS_VARIABLES, ToolFolder},
};

const MAX_SETTINGS_BYTES: u64 = 1 << 20;
const MAX_SETTINGS_FILES: usize = 64;

impl View<'_> {
    pub(super) fn add_tools(&mut self) -> io::Result<()> {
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
        if chosen.is_none() && !top.exists()
            || !folder.variable.is_empty() && self.is_writable(&real(&top))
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

    /// `GOPATH` is a list, whose first entry is the one that is written.
    fn path_variable(&self, name: &str) -> Option<PathBuf> {
        std::env::split_paths(&self.variable(name)?).next().filter(|path| path.is_absolute())
    }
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
