//! `console secret`: the secrets that the console gives to jobs.

use std::io::{self, IsTerminal, Read};

use ac_console_api::{NewSecret, Secret};
use ac_terminal::{note, out, output, output::Format};
use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::client::{Client, escape};

/// Past the console's own limit, so that its refusal names that.
const MAX_READ_BYTES: u64 = 17 << 10;

#[derive(Args)]
pub struct Secrets {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Add a secret or replace its value, which is read from stdin
    Set {
        /// The variable that a job finds it in
        name: String,
        /// Give it only to machines that have all of these labels [default: the labels that it has]
        #[arg(long, value_name = "LABEL", value_delimiter = ',')]
        label: Option<Vec<String>>,
        /// Take its labels away, so that any machine's job can have it
        #[arg(long, conflicts_with = "label")]
        any_machine: bool,
    },
    /// List the secrets, without their values (the default)
    List,
    /// Remove a secret. Jobs that have started keep it
    Remove {
        /// The secret's name
        name: String,
    },
}

impl Secrets {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self.action.unwrap_or(Action::List) {
            Action::Set { name, label, any_machine } => {
                let labels =
                    label.or(any_machine.then(Vec::new)).map(|it| it.into_iter().collect());
                let new = NewSecret { name: name.trim().into(), value: read_value()?, labels };
                self.format.print(&client.post("secrets", &new).await?, |secret: &Secret| {
                    out!("Set {}, for {}.", secret.name, machines(secret))
                })
            }
            Action::List => {
                self.format.print(&client.get("secrets").await?, |all: &Vec<Secret>| {
                    let row = |it: &Secret| {
                        [it.name.clone(), machines(it), output::time(it.set_at), it.set_by.clone()]
                    };
                    output::table_with_headings(["NAME", "FOR", "SET", "BY"], all.iter().map(row))
                })
            }
            Action::Remove { name } => {
                let removed =
                    client.post(&format!("secrets/{}/remove", escape(&name)), &json!({})).await?;
                self.format.print(&removed, |secret: &Secret| out!("Removed {}.", secret.name))
            }
        }
    }
}

fn read_value() -> Result<String> {
    if io::stdin().is_terminal() {
        note!(
            "type or paste the value, then Enter and Ctrl-D; a pipe or a file would keep it off the screen"
        );
    }
    let text = io::read_to_string(io::stdin().take(MAX_READ_BYTES))
        .context("cannot read the value as UTF-8 text; give a binary one in base64")?;
    Ok(cleaned(&text))
}

/// An editor or `echo` ends a line, which is no part of a one-line value. A value of several lines,
/// such as a key, needs its last line feed.
fn cleaned(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let line = text.trim_matches('\n');
    if line.contains('\n') { text } else { line.into() }
}

fn machines(secret: &Secret) -> String {
    match Vec::from_iter(secret.labels.clone()).join(",") {
        labels if labels.is_empty() => "any machine".into(),
        labels => format!("machines with {labels}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_same_however_it_was_saved() {
        for text in ["hunter 22", "hunter 22\n", "\u{feff}hunter 22\r\n\r\n"] {
            assert_eq!(cleaned(text), "hunter 22");
        }
        assert_eq!(cleaned("BEGIN\r\nkey\r\nEND\r\n"), "BEGIN\nkey\nEND\n");
    }
}
