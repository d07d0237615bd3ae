//! `ac-agent extension add`: writing a manifest for an MCP server.

use std::{collections::BTreeMap, path::Path};

use ac_config::Folders;
use ac_extensions::{ExtensionStore, Package, manifest};
use ac_os::programs::{Found, SearchPath};
use ac_terminal::note;
use anyhow::{Context, Result, ensure};
use clap::Args;
use toml_edit::{Array, DocumentMut, value};

const BROWSER_MANIFEST: &str =
    include_str!("../../../crates/extensions/src/browser/extension.toml");
const BROWSER_FILES: [(&str, &str); 2] = [
    ("playwright.json", include_str!("../../../crates/extensions/src/browser/playwright.json")),
    // Chromium keeps a session's cookies only if it is told to restore the session. With a file
    // where its folder of tabs would be, it has no page to load a second time.
    ("seed/profile/Default/Sessions", ""),
];
/// The release whose tools the browser's manifest names.
const PLAYWRIGHT: [&str; 3] = ["npx", "--yes", "@playwright/mcp@0.0.86"];

#[derive(Args)]
pub struct Add {
    /// A name for the extension. Its verbs are called NAME:TOOL
    #[arg(value_parser = manifest::name)]
    name: String,
    /// Pass this variable from the jobs' environment to the server; may be repeated
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// Use the built-in manifest for Playwright's browser server. The name `browser` implies this
    #[arg(long)]
    browser: bool,
    /// The server's program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<String>,
}

impl Add {
    /// Adds and enables the extension, and returns its name.
    pub async fn run(self, folders: &Folders) -> Result<String> {
        let Self { name, env, browser, mut command } = self;
        let is_browser = browser || name == "browser";
        if is_browser && command.is_empty() {
            command = PLAYWRIGHT.map(String::from).into();
        }
        ensure!(
            !command.is_empty(),
            "name the server: `ac-agent extension add {name} -- PROGRAM ARG...`"
        );
        ensure!(
            !env.iter().any(|it| it.contains('=')),
            "--env takes a name; its value goes under [env] in agent.toml"
        );
        let mut document: DocumentMut = if is_browser { BROWSER_MANIFEST } else { "" }.parse()?;
        let flags = document.get("command").and_then(|it| it.as_array()).into_iter().flatten();
        let flags: Vec<_> = flags.filter_map(|it| it.as_str().map(String::from)).collect();
        document["command"] =
            value(with_absolute_paths(&command)?.into_iter().chain(flags).collect::<Array>());
        if !env.is_empty() {
            document["env"] = value(Array::from_iter(env));
        }
        let mut files = BTreeMap::from([(manifest::FILE.to_owned(), document.to_string())]);
        let further = BROWSER_FILES.into_iter().filter(|_| is_browser);
        files.extend(further.map(|(path, text)| (path.into(), text.into())));
        let store = ExtensionStore::of(folders);
        store.add(
            &name,
            &Package::of_texts(&files),
            &format!("the new one of `{}`", command.join(" ")),
        )?;
        if let Err(error) = super::enable(folders, &name).await {
            super::remove(folders, &name).await?;
            return Err(error).context(format!("{name} was not added"));
        }
        Ok(name)
    }
}

/// Makes the command's paths absolute, since the daemon has another working folder and another
/// `PATH`.
fn with_absolute_paths(command: &[String]) -> Result<Vec<String>> {
    let resolve = |(index, word): (usize, &String)| {
        let is_path = word.contains(['/', '\\']) || index > 0 && word.contains('.');
        let path = match is_path {
            true if Path::new(word).exists() => std::path::absolute(word)?,
            false if index == 0 => match SearchPath::current().find(word) {
                Some(Found::Program(path) | Found::Shim(path)) => path,
                None => anyhow::bail!("{word} is not on the PATH"),
            },
            false if Path::new(word).exists() => {
                note!("{word} is passed on as a word; write ./{word} if you mean the one here");
                word.into()
            }
            _ => word.into(),
        };
        Ok(path.to_string_lossy().into_owned())
    };
    command.iter().enumerate().map(resolve).collect()
}
