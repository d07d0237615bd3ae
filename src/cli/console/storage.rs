//! The flags that name the storage which replicas share, and `console migrate`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use ac_config::Folders;
use ac_console::SharedSettings;
use ac_terminal::{note, out, output::Format};
use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::Args;
use url::Url;

use super::options::ServeOptions;

/// The URLs are text, since an error of the parser of flags would quote a password in one.
#[derive(Args, Clone, Default)]
pub struct StorageOptions {
    /// Be a replica, with its data in this database: postgres://USER@HOST/NAME [default: SQLite, in the
    /// console's folder]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Where replicas keep logs and files: s3://BUCKET/PREFIX, or file:///PATH for a folder that all of them have
    #[arg(long, value_name = "URL")]
    object_store: Option<String>,
    /// A file of NAME=VALUE lines with PGPASSWORD, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and other AWS_
    /// settings. They override the environment's
    #[arg(long, value_name = "FILE")]
    credentials_file: Option<PathBuf>,
}

#[derive(Args)]
pub struct Migrate {
    #[command(flatten)]
    storage: StorageOptions,
    /// Read what the flags leave out from this TOML file [default: console.toml in the console's folder,
    /// if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl StorageOptions {
    pub fn or(self, other: Self) -> Self {
        Self {
            database: self.database.or(other.database),
            object_store: self.object_store.or(other.object_store),
            credentials_file: self.credentials_file.or(other.credentials_file),
        }
    }

    /// As arguments that mean the same in any folder.
    pub fn flags(&self) -> Result<Vec<String>> {
        let file = self
            .credentials_file
            .as_ref()
            .map(std::path::absolute)
            .transpose()?
            .map(|it| it.display().to_string());
        let flags = [
            ("database", &self.database),
            ("object-store", &self.object_store),
            ("credentials-file", &file),
        ];
        Ok(flags
            .into_iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)))
            .collect())
    }

    /// Refuses settings that work only with this shell's variables, which a service does not get.
    pub fn check_for_service(&self) -> Result<()> {
        let is_secret = |name: &&str| std::env::var_os(name).is_some();
        let secret = ["PGPASSWORD", "AWS_SECRET_ACCESS_KEY"].into_iter().find(is_secret);
        match secret.filter(|_| self.database.is_some() && self.credentials_file.is_none()) {
            Some(name) => bail!(
                "the service would not get {name}; put it in a file, and name that with --credentials-file"
            ),
            None => Ok(()),
        }
    }

    /// It is `None` for an embedded console.
    pub fn settings(&self) -> Result<Option<SharedSettings>> {
        let (database, object_store) = match (&self.database, &self.object_store) {
            (Some(database), Some(objects)) => {
                (parse_url("database", database)?, parse_url("object-store", objects)?)
            }
            (None, None) if self.credentials_file.is_none() => return Ok(None),
            _ => bail!("a replica takes both --database and --object-store"),
        };
        ensure!(
            ["postgres", "postgresql"].contains(&database.scheme()),
            "--database takes postgres://USER@HOST/NAME"
        );
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut variables = BTreeMap::from_iter(own.filter(|(name, _)| is_setting(name)));
        if let Some(path) = &self.credentials_file {
            variables.extend(read_credentials(path)?);
        }
        Ok(Some(SharedSettings { database, object_store, variables }))
    }
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let dir = Folders::console()?;
        let storage = self.storage.or(ServeOptions::of_file(self.config.as_deref(), &dir)?.storage);
        let settings = storage
            .settings()?
            .context("name where it is to go, with --database and --object-store")?;
        let migrated = ac_console::migrate(dir.clone(), settings).await?;
        for machine in &migrated.relay_ports {
            note!(
                "{machine} had a port of its own, which replicas do not serve; `ac-agent console relay {machine}` gives its new address"
            );
        }
        self.format.print(&migrated, |it| {
            out!("Copied {} rows, {} logs and {} files ({}), and read them back.", it.rows, it.logs, it.files, ByteSize(it.bytes))?;
            out!("Start the replicas with the same flags. {} is unchanged; do not serve it without them again.", dir.display())
        })
    }
}

fn parse_url(flag: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).with_context(|| format!("--{flag} takes a URL"))?;
    ensure!(
        url.password().is_none()
            && url.query_pairs().all(|(key, _)| !key.to_ascii_lowercase().contains("password")),
        "--{flag} has a password, which other users could see in the list of processes; give it in --credentials-file or the environment"
    );
    Ok(url)
}

fn is_setting(name: &str) -> bool {
    name == "PGPASSWORD" || name.starts_with("AWS_")
}

fn read_credentials(path: &Path) -> Result<Vec<(String, String)>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse_credentials(&text).with_context(|| format!("cannot use {}", path.display()))
}

/// An error never quotes a line, which may be a password.
fn parse_credentials(text: &str) -> Result<Vec<(String, String)>> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let setting = |(line, number): (&str, u32)| {
        let (name, value) = line.trim_start_matches("export ").split_once('=').unwrap_or_default();
        let (name, value) = (name.trim().to_ascii_uppercase(), value.trim());
        ensure!(is_setting(&name), "line {number} is not PGPASSWORD=VALUE or AWS_NAME=VALUE");
        let unquoted = ['"', '\'']
            .into_iter()
            .find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Ok((name, unquoted.unwrap_or(value).to_owned()))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(setting).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_read_as_people_save_them_and_a_mistake_is_not_quoted() {
        let text =
            "\u{feff}# Ours\r\nexport PGPASSWORD='a $b=c#'\r\n\r\naws_region = eu-west-1\r\n";
        let expected = [("PGPASSWORD", "a $b=c#"), ("AWS_REGION", "eu-west-1")]
            .map(|(a, b)| (a.into(), b.into()));
        assert_eq!(parse_credentials(text).unwrap(), expected);
        assert_eq!(
            parse_credentials("\nsesame").unwrap_err().to_string(),
            "line 2 is not PGPASSWORD=VALUE or AWS_NAME=VALUE"
        );
    }
}
