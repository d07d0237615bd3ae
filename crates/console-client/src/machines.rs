//! Commands that pair, list, label, share, revoke and remove machines, and change their grants.

use std::{net::SocketAddr, time::Duration};

use ac_console_api::{
    Count, Enrolment, GrantChange, Machine, MachineChange, MachineProfile, NewEnrolment,
    PairingApproval, PairingRequest, RelayAddress, RelayPort, Role, Sharing, SharingChange,
};
use ac_protocol::{Id, upgrade::Phase};
use ac_terminal::{note, out, output, output::Format};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use crate::{
    client::{Client, escape},
    requests::millis,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Accept a machine's request to pair
    Approve {
        /// The code that `ac-agent pair` shows, in any letter case, with or without its hyphen
        #[arg(required = true)]
        code: Vec<String>,
        #[command(flatten)]
        options: PairingOptions,
    },
    /// Refuse a machine's request to pair
    Deny {
        /// The code that `ac-agent pair` shows, in any letter case, with or without its hyphen
        #[arg(required = true)]
        code: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print an enrolment token, with which `ac-agent pair --token-stdin` pairs without a code
    Enrol {
        /// How many machines the token can pair
        #[arg(long, value_name = "N", default_value_t = 1)]
        uses: u32,
        /// Revoke all enrolment tokens that are still valid, instead of creating one
        #[arg(long, conflicts_with_all = ["uses", "expires", "label"])]
        revoke_all: bool,
        /// How long the token lasts, such as 7d [default: 1h]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
        #[command(flatten)]
        options: PairingOptions,
    },
    /// List the paired machines
    Machines {
        /// List only machines with this label
        #[arg(long, value_name = "LABEL")]
        label: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Rename a machine
    Rename {
        /// The machine's name or id
        machine: String,
        /// The new name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Add labels to a machine, by which `console run` and `console upgrade` can pick it
    Label {
        /// The machine's name or id
        machine: String,
        /// The labels, such as linux or gpu
        #[arg(required = true, value_name = "LABEL", value_delimiter = ',')]
        labels: Vec<String>,
        /// Remove the labels instead
        #[arg(long)]
        remove: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Share a machine that you paired for yourself, with all its jobs and conversations
    Share {
        /// The machine's name or id
        machine: String,
        /// Share it only with the person who has this address [default: the whole console]
        #[arg(long, value_name = "ADDRESS")]
        with: Option<String>,
        /// That person's role on it: viewer, operator or owner [default: operator]
        #[arg(long, requires = "with")]
        role: Option<Role>,
        #[command(flatten)]
        format: Format,
    },
    /// Stop sharing a machine that you paired for yourself
    Unshare {
        /// The machine's name or id
        machine: String,
        /// Stop sharing it with the person who has this address [default: with the whole console]
        #[arg(long, value_name = "ADDRESS")]
        with: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Let a plugin use capabilities on a machine
    Grant(GrantArgs),
    /// Take capabilities on a machine away from a plugin
    Ungrant(GrantArgs),
    /// Print the URL at which a legacy console can reach a machine through this console
    Relay {
        /// The machine's name or id
        machine: String,
        /// Also relay the machine at its own address, such as 0.0.0.0:8788, for a legacy console
        /// that accepts no path in a URL
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
        /// Close the port that --listen opened
        #[arg(long, conflicts_with = "listen")]
        close: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Disconnect a machine and revoke its credential. Its history stays.
    Revoke {
        /// The machine's name or id
        machine: String,
        #[command(flatten)]
        format: Format,
    },
    /// Remove a revoked machine from the lists, and free its name. Its jobs stay in the history.
    Forget {
        /// The machine's name or id
        machine: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct PairingOptions {
    /// Grant only this capability. Repeat the flag for more [default: all that the machine allows]
    #[arg(long, value_name = "CAPABILITY")]
    grant: Vec<String>,
    /// Give the machine this label
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// Replace this existing machine, and take over its name, grants and history
    #[arg(long, value_name = "MACHINE")]
    replace: Option<String>,
    /// Add the machine as a new one, even if it was paired before
    #[arg(long, conflicts_with = "replace")]
    new: bool,
    /// Add the machine for the whole console. Without this, one that a person approves is private to them.
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct GrantArgs {
    /// The machine's name or id
    machine: String,
    /// The capabilities, such as agent.git.pull
    #[arg(required = true, value_name = "CAPABILITY")]
    capabilities: Vec<String>,
    /// The plugin whose grants to change [default: console]
    #[arg(long, value_name = "ID")]
    plugin: Option<Id>,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Approve { code, options } => {
                let request = client
                    .post(
                        &format!("pairings/{}/approve", escape(&code.concat())),
                        &options.approval(),
                    )
                    .await?;
                options.format.print(&request, |PairingRequest { name, os, address, .. }| {
                    out!("Approved {name} ({os}, asking from {address}).")
                })
            }
            Self::Deny { code, format } => {
                let request = client
                    .post(&format!("pairings/{}/deny", escape(&code.concat())), &json!({}))
                    .await?;
                format.print(&request, |PairingRequest { name, .. }| out!("Denied {name}."))
            }
            Self::Enrol { revoke_all: true, options, .. } => {
                let revoked: Count = client.post("enrolments/revoke", &json!({})).await?;
                options.format.print(&revoked, |it| out!("Voided {} enrolment tokens.", it.count))
            }
            Self::Enrol { expires, uses, options, .. } => {
                let new = NewEnrolment {
                    approval: options.approval(),
                    lifetime_ms: expires.map(millis),
                    uses: Some(uses),
                };
                let enrolment: Enrolment = client.post("enrolments", &new).await?;
                let machines =
                    if uses == 1 { "one machine".into() } else { format!("{uses} machines") };
                note!("this token pairs {machines}, until {}", output::time(enrolment.expires_at));
                options.format.print(&enrolment, |enrolment| out!("{}", enrolment.token))
            }
            Self::Machines { label, format } => {
                format.print(&with_labels(client, &label).await?, |machines| list(machines, &label))
            }
            Self::Rename { machine, name, format } => {
                let change = MachineChange { name: Some(name), ..MachineChange::default() };
                let renamed: Machine =
                    client.post(&format!("machines/{}", escape(&machine)), &change).await?;
                format.print(&renamed, |it| out!("{machine} is now {}.", it.name))
            }
            Self::Label { machine, labels, remove, format } => {
                let path = format!("machines/{}", escape(&machine));
                let mut change = MachineChange::default();
                let named = if remove { &mut change.remove_labels } else { &mut change.add_labels };
                named.extend(labels);
                let labelled: Machine = client.post(&path, &change).await?;
                format.print(&labelled, |it| {
                    out!(
                        "{} has the labels: {}",
                        it.name,
                        Vec::from_iter(it.labels.clone()).join(", ")
                    )
                })
            }
            Self::Share { machine, with, role, format } => {
                let route = format!("machines/{}/share", escape(&machine));
                format.print(
                    &client.post(&route, &SharingChange { with, role }).await?,
                    print_sharing,
                )
            }
            Self::Unshare { machine, with, format } => {
                let route = format!("machines/{}/unshare", escape(&machine));
                format.print(
                    &client.post(&route, &SharingChange { with, role: None }).await?,
                    print_sharing,
                )
            }
            Self::Grant(change) => change.apply(client, true).await,
            Self::Ungrant(change) => change.apply(client, false).await,
            Self::Relay { machine, listen, close, format } => {
                let path = format!("machines/{}/relay", escape(&machine));
                let address: RelayAddress = if listen.is_some() || close {
                    client.post(&path, &RelayPort { listen }).await?
                } else {
                    client.get(&path).await?
                };
                if close {
                    note!("{machine} has no port of its own now, and is relayed at this URL alone");
                } else {
                    note!(
                        "the legacy console also needs a code, from `ac-agent pair` on {machine}"
                    );
                }
                format.print(&address, |address| {
                    out!("url:         {}", address.url)?;
                    out!(
                        "fingerprint: {}",
                        address
                            .fingerprint
                            .as_deref()
                            .unwrap_or("none, since this console serves no TLS")
                    )
                })
            }
            Self::Revoke { machine, format } => {
                let machine = client
                    .post(&format!("machines/{}/revoke", escape(&machine)), &json!({}))
                    .await?;
                format.print(&machine, |Machine { name, .. }| out!("Revoked {name}."))
            }
            Self::Forget { machine, format } => {
                let route = format!("machines/{}/forget", escape(&machine));
                let machine = client.post(&route, &json!({})).await?;
                format.print(&machine, |Machine { name, .. }| out!("Removed {name}."))
            }
        }
    }
}

impl PairingOptions {
    fn approval(&self) -> PairingApproval {
        let grant = Some(self.grant.clone()).filter(|grant| !grant.is_empty());
        PairingApproval {
            grant,
            withhold: Vec::new(),
            replace: self.replace.clone(),
            as_new: self.new,
            labels: self.label.iter().cloned().collect(),
            shared: self.shared,
        }
    }
}

impl GrantArgs {
    async fn apply(self, client: &mut Client, granting: bool) -> Result<()> {
        let plugin = self.plugin.unwrap_or_else(Id::console_plugin);
        let mut change =
            GrantChange { plugin: Some(plugin.clone()), add: Vec::new(), remove: Vec::new() };
        if granting {
            change.add = self.capabilities;
        } else {
            change.remove = self.capabilities;
        }
        let machine: Machine =
            client.post(&format!("machines/{}/grants", escape(&self.machine)), &change).await?;
        let offered = &machine.profile.offer.capabilities;
        for capability in change
            .add
            .iter()
            .filter(|it| !offered.iter().any(|offered| offered.eq_ignore_ascii_case(it)))
        {
            note!(
                "{} did not offer {capability} when last heard from; its owner must allow it too",
                machine.name
            );
        }
        let held: Vec<_> =
            machine.grants.get(&plugin).into_iter().flatten().map(String::as_str).collect();
        let held = if held.is_empty() { "nothing".into() } else { held.join(", ") };
        self.format.print(&machine, |machine| out!("On {}, {plugin} holds {held}.", machine.name))
    }
}

pub async fn with_labels(client: &mut Client, labels: &[String]) -> Result<Vec<Machine>> {
    client.get(&format!("machines?label={}", escape(&labels.join(",")))).await
}

fn print_sharing(Machine { name, sharing, .. }: &Machine) -> Result<()> {
    out!("{name} is {}.", describe_sharing(sharing).unwrap_or_default())?;
    sharing
        .shared_with
        .iter()
        .try_for_each(|(person, role)| out!("{person} has the role {role} on it."))
}

fn describe_sharing(Sharing { paired_by, private, .. }: &Sharing) -> Option<String> {
    let state = if *private { "private to" } else { "shared with the whole console by" };
    paired_by.as_ref().map(|person| format!("{state} {person}"))
}

fn list(machines: &[Machine], wanted: &[String]) -> Result<()> {
    if machines.is_empty() && wanted.is_empty() {
        note!("no machine is paired yet; on one, run `ac-agent pair --console URL`");
        return Ok(());
    }
    let row = |machine: &Machine| {
        let Machine { id, name, profile, .. } = machine;
        [
            name.clone(),
            machine.state().into(),
            id.to_string(),
            format!("{} {}", profile.os, profile.arch),
            profile.version.clone(),
            Vec::from_iter(machine.labels.clone()).join(","),
            notes(machine),
        ]
    };
    output::table_with_headings(
        ["NAME", "STATE", "ID", "SYSTEM", "VERSION", "LABELS", "NOTE"],
        machines.iter().map(row),
    )
}

/// Builds the NOTE column: its person, a drain, a lost audit entry, or an upgrade that has not completed.
fn notes(machine: &Machine) -> String {
    let MachineProfile { offer, audit, .. } = &machine.profile;
    let mut notes = Vec::from_iter(describe_sharing(&machine.sharing));
    if offer.draining {
        notes.push("draining".into());
    }
    if let Some(entry) = audit.as_ref().and_then(|audit| audit.head.lost) {
        notes.push(format!("its audit log has lost entry {entry}"));
    }
    if let Some(upgrade) = &offer.upgrade
        && upgrade.phase != Phase::Completed
    {
        let cause = upgrade.error.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
        notes.push(format!("upgrade to {}: {}{cause}", upgrade.to, upgrade.phase.as_str()));
    }
    notes.join("; ")
}
