//! What a coding runtime, or an extension, needs beyond a job's usual view.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_os::{confine::Access, files, metadata};
use cap_std::{ambient_authority, fs::Dir};

use super::View;
use crate::{OwnFolder, placeholders, real};

/// People link their skills into a runtime's folder from elsewhere.
const MAX_LINKED_ENTRIES: usize = 200;

impl View<'_> {
    pub(super) fn add_runtime(&mut self) -> io::Result<()> {
        let sandbox = self.sandbox;
        let Some(needs) = &sandbox.runtime else { return Ok(()) };
        let replaced: Vec<_> = needs.own_folders.iter().map(|own| real(&own.owners)).collect();
        for (paths, access) in [(&needs.writable, Access::Write), (&needs.readable, Access::Read)] {
            for path in paths {
                let real_path = real(path);
                self.hidden
                    .retain(|it| !it.starts_with(&real_path) || !sandbox.openable.contains(it));
                self.grant(path, access.clone());
            }
        }
        // A runtime that is installed in its own folder must not open all of that.
        self.rules.paths.retain(|path, _| !replaced.contains(path));
        self.hidden.extend(replaced);
        needs.own_folders.iter().try_for_each(|own| self.add_own_folder(own))?;
        needs.readable.iter().filter(|it| it.is_file()).for_each(|it| self.grant(it, Access::Read));
        if needs.logins.is_some() {
            let folder = self.places.session.join(placeholders::FOLDER);
            fs::create_dir_all(&folder)?;
            self.rules.paths.insert(folder, Access::Read);
        }
        Ok(())
    }

    fn add_own_folder(&mut self, own: &OwnFolder) -> io::Result<()> {
        let unusable = || io::Error::other(format!("a job could replace {}", own.owners.display()));
        let owners = self.resolve(&own.owners).ok_or_else(unusable)?;
        if self.covers_home {
            self.rules.paths.insert(owners.clone(), Access::Private(own.folder.clone()));
        } else {
            self.add_private(&own.folder);
            let name: PathBuf = own.default.join(&own.below).components().collect();
            // An earlier job may have left a folder there.
            let home = Dir::open_ambient_dir(&self.own_home, ambient_authority())?;
            let parent = name.parent().map(|it| home.open_dir(Path::new(".").join(it)));
            let _ = parent.map(|parent| files::remove_tree_in(&parent?, &name));
            self.set(&own.variable, self.own_home.join(&own.default));
            self.shown_in_home.insert(name, own.folder.clone());
        }
        let folder = Dir::open_ambient_dir(&own.folder, ambient_authority())?;
        for (names, access) in [(&own.readable, Access::Read), (&own.writable, Access::Write)] {
            for name in names {
                let written = owners.join(name);
                let Some(path) = self.resolve(&written).filter(|it| it.exists()) else { continue };
                if !path.starts_with(&owners) && self.is_hidden(&path) {
                    continue;
                }
                if !self.covers_home {
                    name.parent().map_or(Ok(()), |parent| folder.create_dir_all(parent))?;
                    metadata::link(&folder, name, &path)?;
                }
                if access == Access::Read {
                    self.show_linked_entries(&path);
                }
                self.rules.paths.entry(path).or_insert(access.clone());
            }
        }
        Ok(())
    }

    fn show_linked_entries(&mut self, folder: &Path) {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        for link in entries.filter(|it| it.is_symlink()).take(MAX_LINKED_ENTRIES) {
            if !self.real_home.starts_with(real(&link)) {
                self.show(&link, Access::Read);
            }
        }
    }
}
