//! Detects a registered `claude:` URL handler, with read-only queries.

use std::{io, path::PathBuf, time::Duration};

use ac_os::{
    environment,
    platform::{Platform, folder_variable},
    run::{Limits, RunError, run},
};

const QUERY_LIMITS: Limits = Limits { time: Duration::from_secs(5), output_bytes: 256 << 10 };
const MAX_PACKAGES: usize = 5;

const REG: &str = "reg.exe";
const CLASSIC_KEYS: [&str; 2] = [r"HKCU\Software\Classes\claude", r"HKLM\Software\Classes\claude"];
const PACKAGES_KEY: &str = r"HKCU\Software\Classes\Local Settings\Software\Microsoft\Windows\CurrentVersion\AppModel\Repository\Packages";

/// Why a detection gave neither yes nor no.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inconclusive(pub String);

pub trait QueryRunner {
    /// Runs a program, and returns its stdout. `None` means "no": the program failed or is absent.
    async fn query(&self, program: &str, args: &[&str]) -> Result<Option<String>, Inconclusive>;
}

/// Runs the machine's own programs.
pub struct SystemRunner;

pub async fn detect(platform: Platform, runner: &impl QueryRunner) -> Result<bool, Inconclusive> {
    match platform {
        Platform::Linux => {
            let handler =
                runner.query("xdg-mime", &["query", "default", "x-scheme-handler/claude"]);
            Ok(handler.await?.is_some_and(|name| !name.trim().is_empty()))
        }
        Platform::Windows => in_registry(runner).await,
        Platform::MacOs | Platform::Other => Ok(false),
    }
}

/// Searches the Windows registry. A packaged app's registry writes can be private to it, so the
/// keys from its manifest are read too.
async fn in_registry(runner: &impl QueryRunner) -> Result<bool, Inconclusive> {
    // A query that fails does not end the search, since a later "yes" settles the matter.
    let mut otherwise = Ok(false);
    let mut answered = |reply: Result<Option<String>, Inconclusive>| {
        reply.map_err(|error| otherwise = Err(error)).ok().flatten()
    };
    for key in CLASSIC_KEYS {
        if answered(runner.query(REG, &["query", key, "/v", "URL Protocol"]).await).is_some() {
            return Ok(true);
        }
    }
    let packages =
        answered(runner.query(REG, &["query", PACKAGES_KEY, "/f", "Claude_", "/k"]).await);
    for package in claude_packages(&packages.unwrap_or_default()) {
        let values = answered(runner.query(REG, &["query", package, "/s", "/v", "claude"]).await);
        if values.is_some_and(|values| associates_the_scheme(&values)) {
            return Ok(true);
        }
    }
    otherwise
}

fn claude_packages(listing: &str) -> Vec<&str> {
    let is_claude = |key: &&str| leaf(key).is_some_and(|name| name.starts_with("claude_"));
    listing.lines().map(str::trim_end).filter(is_claude).take(MAX_PACKAGES).collect()
}

/// Whether a `reg query` listing associates the `claude` scheme. Each key's values follow it,
/// indented: name, type and data, four spaces apart.
fn associates_the_scheme(listing: &str) -> bool {
    let mut key = None;
    listing.lines().map(str::trim_end).any(|line| {
        let Some(value) = line.strip_prefix("    ") else {
            key = leaf(line);
            return false;
        };
        let fields: Vec<_> = value.splitn(3, "    ").collect();
        key.as_deref() == Some("urlassociations")
            && matches!(fields[..], ["claude", kind, _data] if kind.starts_with("REG_"))
    })
}

/// Returns a key's last name in lower case. Other lines, such as the localized trailer, have none.
fn leaf(line: &str) -> Option<String> {
    Some(line.strip_prefix("HKEY_")?.rsplit_once('\\')?.1.to_ascii_lowercase())
}

impl QueryRunner for SystemRunner {
    async fn query(&self, program: &str, args: &[&str]) -> Result<Option<String>, Inconclusive> {
        let system = folder_variable("SystemRoot").filter(|_| program == REG);
        let folder = system.map_or_else(PathBuf::new, |root| root.join("System32"));
        let mut command = environment::command(folder.join(program));
        command.args(args);
        match run(command, QUERY_LIMITS).await {
            Ok(ran) => Ok(ran.status.success().then(|| ran.stdout.text())),
            Err(RunError::Start(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Inconclusive(format!("{program}: {error}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;

    use super::*;

    const TIMES_OUT: &str = "times out";
    const PACKAGE: &str = r"HKEY_CURRENT_USER\Packages\Claude_1.2.0_x64__pzs8sxrjxfjjc";

    /// Answers a command with the first reply whose text is in it, and fails any other.
    struct Scripted<'a>(&'a [(&'a str, &'a str)], RefCell<Vec<String>>);

    impl QueryRunner for Scripted<'_> {
        async fn query(&self, name: &str, args: &[&str]) -> Result<Option<String>, Inconclusive> {
            let command = format!("{name} {}", args.join(" "));
            let reply = self.0.iter().find(|(part, _)| command.contains(part));
            self.1.borrow_mut().push(command);
            match reply {
                Some((_, TIMES_OUT)) => Err(Inconclusive(TIMES_OUT.into())),
                reply => Ok(reply.map(|(_, output)| output.to_string())),
            }
        }
    }

    /// The answer if it is conclusive, and how many commands it took.
    fn on(platform: Platform, replies: &[(&str, &str)]) -> (Option<bool>, usize) {
        let runner = Scripted(replies, RefCell::default());
        (detect(platform, &runner).now_or_never().unwrap().ok(), runner.1.take().len())
    }

    #[test]
    fn linux_needs_a_handlers_name_and_other_platforms_run_nothing() {
        let query = "xdg-mime query default x-scheme-handler/claude";
        assert_eq!(on(Platform::Linux, &[(query, "claude.desktop\n")]), (Some(true), 1));
        assert_eq!(on(Platform::Linux, &[(query, " \n")]), (Some(false), 1));
        assert_eq!(on(Platform::Linux, &[]), (Some(false), 1));
        assert_eq!(on(Platform::Linux, &[(query, TIMES_OUT)]), (None, 1));
        assert_eq!(on(Platform::MacOs, &[("", "yes")]), (Some(false), 0));
    }

    #[test]
    fn on_windows_a_classic_key_settles_it_and_a_no_needs_every_answer() {
        assert_eq!(on(Platform::Windows, &[(CLASSIC_KEYS[0], "")]), (Some(true), 1));
        assert_eq!(on(Platform::Windows, &[("HKLM", ""), ("HKCU", TIMES_OUT)]), (Some(true), 2));
        assert_eq!(on(Platform::Windows, &[]), (Some(false), 3));
        assert_eq!(on(Platform::Windows, &[("HKLM", TIMES_OUT)]), (None, 3));
    }

    #[test]
    fn a_package_counts_only_with_a_claude_value_among_its_url_associations() {
        let trailer = "\r\nSuchvorgang abgeschlossen: 1 Übereinstimmung(en) gefunden.\r\n";
        let listing =
            format!("\r\nHKEY_CURRENT_USER\\Packages\\NotClaude_1\r\n{PACKAGE}\r\n{trailer}");
        for (key, value, found) in [
            ("URLAssociations", "claude    REG_SZ    AppX4hxtad77", true),
            ("FileAssociations", "claude    REG_SZ    AppX4hxtad77", false),
            ("URLAssociations", "claude-dev    REG_SZ    AppX4hxtad77", false),
            ("URLAssociations", "claude    REG_SZ    ", false),
        ] {
            let values =
                format!("\r\n{PACKAGE}\\App\\Capabilities\\{key}\r\n    {value}\r\n{trailer}");
            let replies = [("/k", &*listing), (PACKAGE, &values)];
            assert_eq!(on(Platform::Windows, &replies), (Some(found), 4), "{key} {value}");
        }
        let many = format!("{PACKAGE}\r\n").repeat(9);
        assert_eq!(on(Platform::Windows, &[("/k", &many)]), (Some(false), 3 + MAX_PACKAGES));
    }
}
