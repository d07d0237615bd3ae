//! The `extension` subcommands that review what callers have proposed.

use ac_config::Folders;
use ac_extensions::{ExtensionStore, Proposal, manifest::name};
use ac_journal::audit::Audit;
use ac_terminal::{out, output, output::Format};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

#[derive(Subcommand)]
pub enum Action {
    /// List the extensions that callers have proposed
    Proposals,
    /// Print a proposal's files, and the hash that `accept` and `reject` need
    Preview {
        /// The proposal's name
        #[arg(value_parser = name)]
        name: String,
    },
    /// Install a proposal as an extension, which stays disabled until you enable it
    Accept(Decision),
    /// Delete a proposal
    Reject(Decision),
}

#[derive(Args)]
pub struct Decision {
    /// The proposal's name
    #[arg(value_parser = name)]
    name: String,
    /// The proposal's hash, from `preview`
    hash: String,
}

impl Action {
    pub async fn run(self, folders: &Folders, format: Format) -> Result<()> {
        let store = ExtensionStore::of(folders);
        let (Decision { name, hash }, accepts) = match self {
            Self::Accept(decision) => (decision, true),
            Self::Reject(decision) => (decision, false),
            Self::Proposals => {
                let all = store.proposals()?;
                let row = |it: &Proposal| {
                    [it.text.name.clone(), it.by.clone(), visible(&it.text.description)]
                };
                let summaries: Vec<_> = all.iter().map(|it| json!({ "name": it.text.name, "by": it.by, "description": it.text.description })).collect();
                return format.print(&summaries, |_| {
                    output::table_with_headings(["NAME", "BY", "DESCRIPTION"], all.iter().map(row))
                });
            }
            Self::Preview { name } => {
                let proposal = store.proposal(&name)?;
                let text = &proposal.text;
                let hash = proposal.text.hash();
                let mut whole = json!(proposal);
                whole["hash"] = hash.clone().into();
                return format.print(&whole, |_| {
                    out!("{name}, by {}: {}", proposal.by, visible(&text.description))?;
                    for (path, content) in &text.files {
                        out!("")?;
                        out!("{path}")?;
                        // The margin keeps a file's text from passing for this command's own.
                        content
                            .split_terminator('\n')
                            .try_for_each(|line| out!("  | {}", visible(line)))?;
                    }
                    out!("")?;
                    out!(
                        "Once enabled, it runs as you, with no sandbox. To accept it, switched off:"
                    )?;
                    out!("  ac-agent extension accept {name} {hash}")
                });
            }
        };
        store.decide(&name, &hash, accepts)?;
        let event = if accepts { "accepted" } else { "rejected" };
        let detail = json!({ "extension": name, "hash": hash });
        Audit::of(&folders.state).record(&format!("extension.{event}"), detail.clone());
        format.print(&detail, |_| {
            if accepts {
                out!("Accepted {name}. It is off until `ac-agent extension enable {name}`.")
            } else {
                out!("Rejected {name}.")
            }
        })
    }
}

/// Escapes each character that could hide or reorder the others, and the escape mark itself.
fn visible(text: &str) -> String {
    const BLANK_LETTERS: &str = "\u{115f}\u{1160}\u{2800}\u{3164}\u{ffa0}";
    let show = |c: char| {
        let is_plain = c.is_ascii_graphic() || c.escape_debug().len() == 1;
        if is_plain && c != '‹' && !BLANK_LETTERS.contains(c) {
            c.to_string()
        } else {
            format!("‹U+{:04X}›", u32::from(c))
        }
    };
    text.chars().map(show).collect()
}
