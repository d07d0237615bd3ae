//! The files in a working tree that tools run by themselves, or that tell them what to run.

use std::path::{Path, PathBuf};

use crate::{GitFolders, settings};

/// Each is a file, or a folder with all that it holds, at any depth.
const KNOWN: &str = ".cargo/config .cargo/config.toml .claude/hooks .claude/settings.json \
    .claude/settings.local.json .codex .cursor/hooks.json .cursor/mcp.json .devcontainer \
    .devcontainer.json .dir-locals.el .envrc .exrc .gemini/settings.json .git-hooks .githooks \
    .github/workflows .gitlab-ci.yml .husky .idea .lazy.lua .lefthook .lefthook.yml .mcp.json \
    .mise.toml .npmrc .nvim.lua .opencode .pre-commit-config.yaml .vscode .yarnrc.yml .zed \
    lefthook.yml mise.toml opencode.json";
/// No tool looks for these files in other people's packages.
const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

pub struct AutoRun {
    /// The hook folders and included files that the owner's git settings name.
    configured: Vec<PathBuf>,
}

impl AutoRun {
    pub fn new(checkout: Option<&GitFolders>) -> Self {
        let mut configured = Vec::new();
        if let Some(GitFolders { work_tree, common, .. }) = checkout {
            let config = common.join("config");
            let global = [".gitconfig", ".config/git/config"]
                .map(|it| std::env::home_dir().unwrap_or_default().join(it));
            for file in global.iter().chain([&config]) {
                configured.extend(settings::values(file, "hookspath").map(|it| work_tree.join(it)));
            }
            configured.extend(settings::values(&config, "path").map(|it| common.join(it)));
            // A hook, or their whole folder, is often a link into the tree.
            configured.extend(settings::active_hooks(common).unwrap_or_default());
            configured.push(common.join("hooks"));
            configured = configured.iter().map(|path| ac_os::paths::real_path(path)).collect();
            configured.retain(|path| !path.starts_with(common) && !work_tree.starts_with(path));
        }
        Self { configured }
    }

    /// `root` is the writable folder that the path is in.
    pub fn has(&self, root: &Path, path: &Path) -> bool {
        let inside = path.strip_prefix(root).unwrap_or(path);
        self.configured.iter().any(|configured| path.starts_with(configured)) || is_known(inside)
    }
}

fn is_known(path: &Path) -> bool {
    let path = format!("/{}/", path.to_string_lossy().to_lowercase());
    let has = |name: &str| {
        path.match_indices(name)
            .any(|(at, _)| path[..at].ends_with('/') && path[at + name.len()..].starts_with('/'))
    };
    !PACKAGE_FOLDERS.into_iter().any(has)
        && (KNOWN.split(' ').any(has) || path.ends_with(".code-workspace/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_name_counts_at_any_depth_but_not_in_a_package() {
        for path in [".envrc", "a/b/.ENVRC", ".vscode/tasks.json", ".husky/_/h", "a.code-workspace"]
        {
            assert!(is_known(path.as_ref()), "{path}");
        }
        for path in ["a.envrc", ".envrc.example", ".github/README.md", "node_modules/a/.envrc"] {
            assert!(!is_known(path.as_ref()), "{path}");
        }
    }
}
