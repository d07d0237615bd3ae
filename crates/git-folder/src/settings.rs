//! Git's settings: which are harmless, and those that last for one job.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

/// These describe a repository, or say who commits, and name no program. `*` is any subsection.
const HARMLESS: &str = "branch.*.description branch.*.merge branch.*.rebase branch.*.remote \
    color.ui commit.gpgsign core.autocrlf core.bare core.compression core.eol core.filemode \
    core.ignorecase core.logallrefupdates core.longpaths core.precomposeunicode core.quotepath \
    core.repositoryformatversion core.safecrlf core.sparsecheckout core.sparsecheckoutcone \
    core.symlinks extensions.objectformat extensions.partialclone extensions.refstorage \
    extensions.relativeworktrees extensions.worktreeconfig fetch.prune gc.auto gc.autodetach \
    index.sparse init.defaultbranch lfs.repositoryformatversion maintenance.auto \
    merge.conflictstyle merge.ff pull.ff pull.rebase push.autosetupremote push.default \
    receive.advertisepushoptions receive.denycurrentbranch receive.denydeletes \
    receive.denynonfastforwards remote.*.fetch remote.*.mirror remote.*.partialclonefilter \
    remote.*.promisor remote.*.prune remote.*.tagopt submodule.*.active submodule.*.branch \
    submodule.active tag.gpgsign uploadpack.allowanysha1inwant uploadpack.allowfilter user.email \
    user.name";
const URLS: [&str; 3] = ["remote.*.url", "remote.*.pushurl", "submodule.*.url"];
const REMOTE_SCHEMES: [&str; 4] = ["git://", "http://", "https://", "ssh://"];
/// Added to the name of a hook or a config file that a job has written.
pub const DISABLED: &str = ac_os::confine::SET_ASIDE_EXTENSION;
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Whether a setting, as `git config --list` gives it, can make git run nothing.
///
/// A local remote runs its own hooks, so `is_safe_path` decides about one.
pub fn is_harmless(key: &str, value: &str, is_safe_path: impl Fn(&Path) -> bool) -> bool {
    let Some(((section, _), (start, name))) = key.split_once('.').zip(key.rsplit_once('.')) else {
        return false;
    };
    let pattern = if start == section { key.into() } else { format!("{section}.*.{name}") };
    // A branch can name a URL in place of a remote.
    if pattern == "branch.*.remote" && value.contains([':', '/']) || URLS.contains(&&*pattern) {
        let is_like_scp = value.split_once(':').is_some_and(|(host, path)| {
            !host.contains('/') && !host.starts_with('-') && !path.starts_with([':', '/'])
        });
        let path = Path::new(value.strip_prefix("file://").unwrap_or(value));
        return REMOTE_SCHEMES.iter().any(|scheme| value.starts_with(scheme))
            || is_like_scp
            || path.is_absolute() && is_safe_path(path);
    }
    HARMLESS.split(' ').any(|known| known == pattern)
}

/// The entries of a git folder's `hooks` that are neither samples nor disabled.
pub fn active_hooks(git_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(git_dir.join("hooks")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let paths = entries.flatten().map(|entry| entry.path());
    Ok(paths
        .filter(|path| path.extension().is_none_or(|it| it != "sample" && it != DISABLED))
        .collect())
}

/// Writes text as a value, or a subsection's name, in a config file.
pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// Writes a setting as a config file has it, in a section of its own.
pub fn config_entry(key: &str, value: &str) -> String {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let header = section.split_once('.').map(|(it, sub)| format!("{it} {}", quote(sub)));
    format!("[{}]\n\t{name} = {}\n", header.as_deref().unwrap_or(section), quote(value))
}

/// The values that a name has in any section of one of the owner's config files.
pub fn values(config: &Path, name: &str) -> impl Iterator<Item = String> + use<> {
    let text = read(config).unwrap_or_default();
    let value = |line: &str| {
        let (key, value) = line.split_once('=')?;
        key.trim().eq_ignore_ascii_case(name).then(|| value.trim().trim_matches('"').to_owned())
    };
    text.lines().filter_map(value).collect::<Vec<_>>().into_iter()
}

/// A folder of settings that only one job's git reads. The job cannot write it.
pub struct JobSettings(pub PathBuf);

impl JobSettings {
    /// The file that the job's git must include.
    pub fn file(&self) -> PathBuf {
        self.0.join("config")
    }

    /// The job has no signing key, so its commits in its checkout are made without one.
    pub fn create(&self, git_dir: Option<&Path>) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        fs::write(self.file(), "")?;
        let unsigned = "[commit]\ngpgsign = false\n[tag]\ngpgsign = false\n";
        git_dir.map_or(Ok(()), |git_dir| self.append(git_dir, unsigned))
    }

    /// Keeps what a job's new version of one of the owner's config files adds to it.
    pub(crate) fn divert(&self, config: &Path, new: &str) -> io::Result<()> {
        let old = read(config).unwrap_or_default();
        let old: Vec<_> = with_sections(&old).collect();
        let added = with_sections(new).filter(|line| !old.contains(line));
        let added: String = added.flat_map(|(section, line)| [section, "\n", line, "\n"]).collect();
        self.append(config.parent().unwrap_or(config), &added)
    }

    /// Drops the settings for one repository.
    pub(crate) fn clear(&self, git_dir: &Path) -> io::Result<()> {
        let file = self.0.join(file_name(git_dir));
        if file.exists() { fs::write(file, "") } else { Ok(()) }
    }

    pub(crate) fn append(&self, git_dir: &Path, settings: &str) -> io::Result<()> {
        if settings.is_empty() {
            return Ok(());
        }
        let append = |path: &Path, text: &str| {
            File::options().create(true).append(true).open(path)?.write_all(text.as_bytes())
        };
        let name = file_name(git_dir);
        if !self.0.join(&name).exists() {
            let mut pattern = String::from("gitdir:");
            for character in git_dir.to_string_lossy().chars() {
                pattern.extend(
                    "*?[\\".contains(character).then_some('\\').into_iter().chain([character]),
                );
            }
            for ending in ["", "/worktrees/*"] {
                let condition = quote(&format!("{pattern}{ending}"));
                append(&self.file(), &format!("[includeIf {condition}]\npath = {name}\n"))?;
            }
        }
        append(&self.0.join(name), settings)
    }
}

fn file_name(git_dir: &Path) -> String {
    hex::encode(&Sha256::digest(git_dir.as_os_str().as_encoded_bytes())[..8])
}

/// Each line of a config file, with the header of its section.
fn with_sections(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut section = "";
    text.lines().map(str::trim).filter_map(move |line| {
        if line.starts_with('[') {
            section = line;
        }
        (line != section && !line.is_empty()).then_some((section, line))
    })
}

/// Reads a config, unless it is something like a pipe, which would never end.
pub fn read(config: &Path) -> io::Result<String> {
    if !config.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    }
    read_from(File::open(config)?)
}

pub fn read_from(file: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_CONFIG_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_settings_and_real_remotes_are_harmless() {
        let check = |line: &str| {
            let (key, value) = line.split_once('=').unwrap();
            is_harmless(key, value, |path| !path.starts_with("/work"))
        };
        for line in [
            "user.name=A",
            "branch.a.b.remote=origin",
            "remote.origin.url=https://example.test/a",
            "remote.origin.url=git@example.test:a/b",
            "submodule.a.url=/srv/a",
        ] {
            assert!(check(line), "{line}");
        }
        for line in [
            "core.fsmonitor=x",
            "core.x.bare=x",
            "include.path=x",
            "remote.origin.uploadpack=x",
            "remote.origin.url=ext::sh",
            "remote.origin.url=helper://x",
            "remote.origin.url=../a",
            "branch.main.remote=./a",
            "remote.origin.pushurl=file:///work/a",
        ] {
            assert!(!check(line), "{line}");
        }
    }
}
