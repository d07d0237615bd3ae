//! `ac-agent config`: showing, exporting and importing `agent.toml`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use ac_config::{Editor, Folders, masking};
use ac_terminal::{out, output, output::Format};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::policy;

#[derive(Args)]
pub struct Config {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Print the settings with their secrets masked (the default)
    Show,
    /// Write out agent.toml as it is, including its secrets. Pairings are stored elsewhere, and are
    /// not exported
    Export {
        /// The file to write [default: stdout]
        file: Option<PathBuf>,
    },
    /// Replace agent.toml with another file, if its settings are valid
    Import {
        /// The file to read, or - for stdin
        file: PathBuf,
        /// Keep your settings that the file does not have. A list in the file replaces yours
        #[arg(long)]
        merge: bool,
    },
}

impl Config {
    pub async fn run(self, folders: &Folders) -> Result<()> {
        let path = folders.config_file();
        let editor = Editor::open(path.clone())?;
        match self.action.unwrap_or(Action::Show) {
            Action::Show => {
                let secrets = masking::refresh(&editor.config()?);
                let mut settings: Value = toml_edit::de::from_str(editor.original())?;
                secrets.mask_json(&mut settings);
                redact(&mut settings);
                self.format.print(&json!({ "path": path, "settings": settings }), |_| {
                    out!("# {}", path.display())?;
                    toml_edit::ser::to_string_pretty(&settings)?
                        .lines()
                        .try_for_each(|line| out!("{line}"))
                })
            }
            Action::Export { file: None } => output::line(editor.original().trim_end()),
            Action::Export { file: Some(file) } => {
                let written = std::path::absolute(&file)
                    .and_then(|file| ac_os::files::replace(&file, editor.original().as_bytes()));
                written.with_context(|| format!("cannot write {}", file.display()))
            }
            Action::Import { file, merge } => {
                let text = if file == Path::new("-") {
                    io::read_to_string(io::stdin())
                } else {
                    fs::read_to_string(&file)
                };
                let mut editor = Editor::lock(path.clone())?;
                editor.import(
                    &file,
                    &text.with_context(|| format!("cannot read {}", file.display()))?,
                    merge,
                )?;
                policy::apply(folders, editor).await?;
                self.format
                    .print(&json!({ "path": path }), |_| out!("Imported into {}.", path.display()))
            }
        }
    }
}

/// Hides what masking would not: values that are too short, and webhooks' paths.
fn redact(settings: &mut Value) {
    if let Some(Value::Array(values)) = settings.pointer_mut("/mask/values") {
        values.fill("***".into());
    }
    for hook in settings.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
        let url = hook["url"].as_str().and_then(|url| url::Url::parse(url).ok());
        hook["url"] = url
            .map_or("***".into(), |url| format!("{}/***", url.origin().ascii_serialization()))
            .into();
    }
}
