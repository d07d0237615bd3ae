use std::{net::SocketAddr, time::Duration};

use ac_console_api::{
    Count, Enrolment, GrantChange, Machine, MachineChange, MachineProfile, NewEnrolment,
    PairingApproval, PairingRequest, RelayAddress, RelayPort,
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
    /// Approve the machine that shows this code
    Approve {
        /// In any letter case, with or without its hyphen
        #[arg(required = true)]
        code: Vec<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Deny the machine that shows this code
    Deny {
        #[arg(required = true)]
        code: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print a token for `ac-agent pair --token-stdin`
    Enrol {
        /// How many machines it pairs
        #[arg(long, value_name = "N", default_value_t = 1)]
        uses: u32,
        /// Make none, and void all that are still good
        #[arg(long, conflicts_with_all = ["uses", "expires", "label"])]
        revoke_all: bool,
        /// How long the token lasts [default: 1h]
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the machines
    Machines {
        /// Only those with this label
        #[arg(long, value_name = "LABEL")]
        label: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Give a machine another name
    Rename {
        machine: String,
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Give a machine labels, by which `run` and `upgrade` can pick it
    Label {
        machine: String,
        #[arg(required = true, value_name = "LABEL", value_delimiter = ',')]
        labels: Vec<String>,
        /// Take them away instead
        #[arg(long)]
        remove: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Let a plugin use capabilities on a machine
    Grant(Change),
    /// Take capabilities away from a plugin
    Ungrant(Change),
    /// Print where a legacy console reaches a machine through this console
    Relay {
        machine: String,
        /// Give the machine a port of its own, for a console that takes no path, such as 0.0.0.0:8788
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
        /// Close the machine's own port
        #[arg(long, conflicts_with = "listen")]
        close: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Disconnect a machine and void its credential. Its history stays.
    Revoke {
        machine: String,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Args)]
pub struct Terms {
    /// Grant this capability [default: all that the machine allows]
    #[arg(long, value_name = "CAPABILITY")]
    grant: Vec<String>,
    /// Give the machine this label
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    label: Vec<String>,
    /// Take this machine's place, with its name, grants and history
    #[arg(long, value_name = "MACHINE")]
    replace: Option<String>,
    /// Add a new machine, even if this one was paired before
    #[arg(long, conflicts_with = "replace")]
    new: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Change {
    machine: String,
    #[arg(required = true, value_name = "CAPABILITY")]
    capabilities: Vec<String>,
    /// [default: console]
    #[arg(long, value_name = "ID")]
    plugin: Option<Id>,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self {
            Self::Approve { code, terms } => {
                let applicant = client
                    .post(
                        &format!("pairings/{}/approve", escape(&code.concat())),
                        &terms.approval(),
                    )
                    .await?;
                terms.format.print(&applicant, |PairingRequest { name, os, address, .. }| {
                    out!("Approved {name} ({os}, asking from {address}).")
                })
            }
            Self::Deny { code, format } => {
                let applicant = client
                    .post(&format!("pairings/{}/deny", escape(&code.concat())), &json!({}))
                    .await?;
                format.print(&applicant, |PairingRequest { name, .. }| out!("Denied {name}."))
            }
            Self::Enrol { revoke_all: true, terms, .. } => {
                let voided: Count = client.post("enrolments/revoke", &json!({})).await?;
                terms.format.print(&voided, |it| out!("Voided {} enrolment tokens.", it.count))
            }
            Self::Enrol { expires, uses, terms, .. } => {
                let new = NewEnrolment {
                    approval: terms.approval(),
                    lifetime_ms: expires.map(millis),
                    uses: Some(uses),
                };
                let enrolment: Enrolment = client.post("enrolments", &new).await?;
                let machines =
                    if uses == 1 { "one machine".into() } else { format!("{uses} machines") };
                note!("this token pairs {machines}, until {}", output::time(enrolment.expires_at));
                terms.format.print(&enrolment, |enrolment| out!("{}", enrolment.token))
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
        }
    }
}

impl Terms {
    fn approval(&self) -> PairingApproval {
        let grant = Some(self.grant.clone()).filter(|grant| !grant.is_empty());
        PairingApproval {
            grant,
            withhold: Vec::new(),
            replace: self.replace.clone(),
            as_new: self.new,
            labels: self.label.iter().cloned().collect(),
        }
    }
}

impl Change {
    async fn apply(self, client: &mut Client, granting: bool) -> Result<()> {
        let plugin = self.plugin.unwrap_or_else(Id::console_plugin);
        let (add, remove) = if granting {
            (self.capabilities, Vec::new())
        } else {
            (Vec::new(), self.capabilities)
        };
        let change = GrantChange { plugin: Some(plugin.clone()), add, remove };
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
            remarks(profile),
        ]
    };
    output::headed(
        ["NAME", "STATE", "ID", "SYSTEM", "VERSION", "LABELS", "NOTE"],
        machines.iter().map(row),
    )
}

fn remarks(MachineProfile { offer, audit, .. }: &MachineProfile) -> String {
    let lost = audit
        .as_ref()
        .and_then(|audit| Some(format!("its audit log has lost entry {}", audit.head.lost?)));
    let upgrade =
        offer.upgrade.as_ref().filter(|upgrade| upgrade.phase != Phase::Completed).map(|upgrade| {
            let cause =
                upgrade.error.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
            format!("upgrade to {}: {}{cause}", upgrade.to, upgrade.phase.as_str())
        });
    offer
        .draining
        .then(|| "draining".into())
        .into_iter()
        .chain(lost)
        .chain(upgrade)
        .collect::<Vec<_>>()
        .join("; ")
}
