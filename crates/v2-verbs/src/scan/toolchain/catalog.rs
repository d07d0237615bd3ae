//! The tools that are looked for, and how each is asked for its version.
//!
//! A probe must print and exit. It may not start a window, a daemon or a download.

pub struct Probe {
    pub category: &'static str,
    pub name: &'static str,
    /// Separated by spaces.
    pub arguments: &'static str,
    /// The names of its program in order of preference, if they are not just the tool's.
    aliases: &'static [&'static str],
}

pub const CATALOG: &[Probe] = &[
    probe("language", "node"),
    probe("language", "deno"),
    probe("language", "bun"),
    probe("language", "python").run_as(&["python3", "python"]),
    probe("language", "rustc"),
    probe("language", "go").with_arguments("version"),
    probe("language", "java").with_arguments("-version"),
    probe("language", "dotnet"),
    probe("language", "ruby"),
    probe("language", "perl"),
    probe("language", "php"),
    probe("language", "lua").with_arguments("-v"),
    probe("language", "zig").with_arguments("version"),
    probe("language", "julia"),
    probe("language", "tsc"),
    probe("package-manager", "npm"),
    probe("package-manager", "pnpm"),
    probe("package-manager", "yarn"),
    probe("package-manager", "pip").run_as(&["pip3", "pip"]),
    probe("package-manager", "pipx"),
    probe("package-manager", "uv"),
    probe("package-manager", "poetry"),
    probe("package-manager", "conda"),
    probe("package-manager", "cargo"),
    probe("package-manager", "gem"),
    probe("package-manager", "composer"),
    probe("package-manager", "brew"),
    probe("package-manager", "winget"),
    probe("package-manager", "scoop"),
    probe("package-manager", "choco"),
    probe("package-manager", "apt"),
    probe("version-manager", "rustup"),
    probe("version-manager", "fnm"),
    probe("version-manager", "volta"),
    probe("version-manager", "pyenv"),
    probe("version-manager", "mise"),
    probe("build", "gcc"),
    probe("build", "clang"),
    probe("build", "make"),
    probe("build", "cmake"),
    probe("build", "ninja"),
    probe("build", "maven").run_as(&["mvn"]),
    probe("build", "gradle"),
    probe("build", "just"),
    probe("build", "protoc"),
    probe("vcs", "git"),
    probe("vcs", "git-lfs"),
    probe("vcs", "gh"),
    probe("container", "docker"),
    probe("container", "podman"),
    probe("container", "kubectl").with_arguments("version --client"),
    probe("container", "helm").with_arguments("version --short"),
    probe("cloud", "aws"),
    probe("cloud", "az").with_arguments("version"),
    probe("cloud", "gcloud"),
    probe("cloud", "terraform").with_arguments("version"),
    probe("cloud", "ansible"),
    probe("ai", "claude"),
    probe("ai", "codex"),
    probe("ai", "gemini"),
    probe("ai", "opencode"),
    probe("database", "sqlite3"),
    probe("database", "psql"),
    probe("database", "redis-cli"),
    probe("shell", "bash"),
    probe("shell", "zsh"),
    probe("shell", "pwsh"),
    probe("utility", "curl"),
    probe("utility", "ssh").with_arguments("-V"),
    probe("utility", "openssl").with_arguments("version"),
    probe("utility", "jq"),
    probe("utility", "ripgrep").run_as(&["rg"]),
    probe("utility", "fd").run_as(&["fd", "fdfind"]),
    probe("utility", "ruff"),
    probe("utility", "shellcheck"),
];

const fn probe(category: &'static str, name: &'static str) -> Probe {
    Probe { category, name, arguments: "--version", aliases: &[] }
}

impl Probe {
    pub fn programs(&self) -> impl Iterator<Item = &'static str> {
        self.aliases.iter().copied().chain(self.aliases.is_empty().then_some(self.name))
    }

    const fn run_as(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn with_arguments(self, arguments: &'static str) -> Self {
        Self { arguments, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_the_same_tools() {
        for group in CATALOG.chunk_by(|a, b| a.category == b.category) {
            let names: Vec<_> = group.iter().map(|probe| probe.name).collect();
            let row = format!("| `{}` | {} |", group[0].category, names.join(", "));
            assert!(include_str!("../../../../../docs/scans.md").contains(&row), "it lacks {row}");
        }
    }
}
