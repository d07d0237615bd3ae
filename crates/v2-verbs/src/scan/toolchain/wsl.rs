//! Lists the tools in each WSL distribution of a Windows machine.

use std::{path::Path, process::Command, time::Duration};

use ac_os::{
    describe,
    run::{Limits, run},
};

use super::{Programs, QUIET, Side, inspect, probe_command};

/// A distribution that is not running has to boot first.
const LIMITS: Limits = Limits { time: Duration::from_secs(60), output_bytes: 4 << 20 };
const MAX_DISTRIBUTIONS: usize = 8;
/// Container engines have their own distributions, which are skipped.
const CONTAINER_ENGINES: [&str; 3] = ["docker-desktop", "rancher-desktop", "podman-"];

/// Lists the programs on the `PATH`. Each line is tagged, so that a profile's greeting cannot be
/// mistaken for one. It skips the Windows folders that WSL adds below `/mnt`.
const LIST_PROGRAMS: &str = r#"
IFS=:
printf '\nhome\t%s\n' "$HOME"
for folder in $PATH; do
    case $folder in /mnt/?/* | [!/]* | '') continue ;; esac
    printf 'folder\t%s\n' "$folder"
    for file in "$folder"/*; do
        [ -f "$file" ] && [ -x "$file" ] || continue
        real=$file
        [ -L "$file" ] && real=$(readlink -f "$file")
        printf 'program\t%s\t%s\n' "$file" "$real"
    done
done
exit 0"#;

pub struct Wsl<'a> {
    pub program: &'a Path,
    /// Where it is started, and so where its commands run.
    pub folder: &'a Path,
}

impl Wsl<'_> {
    pub(super) async fn sides(&self) -> Vec<Side> {
        let mut sides = Vec::new();
        for name in self.distributions().await {
            let side = format!("wsl:{name}");
            sides.push(match self.programs(&name).await {
                Ok((programs, path)) => {
                    inspect(side, &programs, |program| self.probe(&name, &path, program)).await
                }
                Err(error) => Side { side, error: Some(error), ..Side::default() },
            });
        }
        sides
    }

    async fn distributions(&self) -> Vec<String> {
        let mut command = probe_command(self.program, self.folder);
        // Without the variable every version writes UTF-16; with it, only the old ones do.
        command.args(["--list", "--quiet"]).env_remove("WSL_UTF8");
        // Windows has the program even where WSL is not installed, and then it fails.
        let listed = run(command, LIMITS).await.ok().filter(|ran| ran.status.success());
        let bytes = listed.map(|ran| ran.stdout.bytes).unwrap_or_default();
        let units: Vec<_> =
            bytes.as_chunks().0.iter().map(|pair| u16::from_le_bytes(*pair)).collect();
        let text = String::from_utf16_lossy(&units);
        let names = text.trim_start_matches('\u{feff}').split_whitespace();
        let used =
            names.filter(|name| !CONTAINER_ENGINES.iter().any(|start| name.starts_with(start)));
        used.take(MAX_DISTRIBUTIONS).map(String::from).collect()
    }

    /// Returns the programs that a login shell finds, and that shell's `PATH`.
    async fn programs(&self, distribution: &str) -> Result<(Programs, String), String> {
        let mut command = self.within(distribution);
        command.args(["sh", "-lc", LIST_PROGRAMS]);
        let ran = run(command, LIMITS).await.map_err(|error| describe(&error))?;
        if !ran.status.success() {
            return Err(format!("wsl failed ({}); try `wsl -d {distribution}`", ran.status));
        }
        let listing = ran.stdout.text();
        let mut programs = Programs::default();
        let mut folders = Vec::new();
        for line in listing.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["home", home] => programs.home = home.to_owned(),
                ["folder", folder] => folders.push(folder),
                ["program", path, real_path] => programs.add(path, real_path),
                _ => {}
            }
        }
        Ok((programs, folders.join(":")))
    }

    fn probe(&self, distribution: &str, path: &str, program: &str) -> Command {
        let mut command = self.within(distribution);
        let variables = QUIET.into_iter().chain([("PATH", path)]);
        command
            .arg("env")
            .args(variables.map(|(name, value)| format!("{name}={value}")))
            .arg(program);
        command
    }

    /// `--exec` passes the arguments that follow to no shell.
    fn within(&self, distribution: &str) -> Command {
        let mut command = probe_command(self.program, self.folder);
        command.args(["--distribution", distribution, "--exec"]);
        command
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A `wsl` whose Ubuntu is this machine, with a profile that greets and sets the `PATH`.
    const SET_UP: &str = r#"
        mkdir -p .nvm/bin 'my bin' scans
        printf '\377\376' > list
        printf 'Ubuntu\r\ndocker-desktop\r\nBroken\r\n' | od -An -v -to1 | tr ' ' '\n' |
            while read -r byte; do [ -z "$byte" ] || printf "\\$byte\\000"; done >> list
        echo 'printf Welcome; PATH="$HOME/.nvm/bin:$HOME/my bin:/mnt/c/Windows:."' > .profile
        printf '#!/bin/sh\n[ "${PWD##*/}$1" = scans--version ] && echo v22.1.0\n' > .nvm/bin/node
        printf '#!/bin/sh\nnode "$1" >/dev/null && echo 10.$COREPACK_ENABLE_NETWORK\n' > 'my bin/npm'
        touch 'my bin/mine'
        cat > wsl <<-END
	#!/bin/sh
	case "\$1 \$2 \$3" in
	    '--list --quiet ') cat '$PWD/list' ;;
	    '--distribution Ubuntu --exec') shift 3; HOME='$PWD' exec "\$@" ;;
	    *) exit 1 ;;
	esac
	END
        chmod +x wsl .nvm/bin/* 'my bin'/*"#;

    #[tokio::test]
    #[cfg_attr(windows, ignore = "it needs POSIX programs")]
    async fn each_distribution_is_a_side() {
        let home = tempfile::tempdir().unwrap();
        let set_up = Command::new("sh").args(["-ec", SET_UP]).current_dir(&home).status();
        assert!(set_up.unwrap().success());
        let path = |name| ac_os::paths::real_path(home.path()).join(name);
        let sides = Wsl { program: &path("wsl"), folder: &path("scans") }.sides().await;
        let tool = |name, category, version, at, source| json!({ "name": name, "category": category, "version": version, "path": path(at), "source": source });
        let ubuntu = json!({
            "side": "wsl:Ubuntu",
            "tools": [
                tool("node", "language", "22.1.0", ".nvm/bin/node", "nvm"),
                tool("npm", "package-manager", "10.0", "my bin/npm", "user-install"),
            ],
            "uncatalogued": [{ "name": "mine", "path": path("my bin/mine") }],
        });
        let error = "wsl failed (exit status: 1); try `wsl -d Broken`";
        let broken =
            json!({ "side": "wsl:Broken", "tools": [], "uncatalogued": [], "error": error });
        assert_eq!(json!(sides), json!([ubuntu, broken]));
    }
}
