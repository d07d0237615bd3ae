//! `console people`: who may sign in, and with which roles.

use ac_console_api::{Admission, NewAdmission, Person, Role, ScopedRole, Who};
use ac_terminal::{note, out, output, output::Format};
use anyhow::Result;
use clap::{Args, Subcommand};
use serde::Serialize;

use crate::{client::Client, run::micro_usd};

#[derive(Args)]
pub struct People {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    format: Format,
}

#[derive(Subcommand)]
enum Action {
    /// Let people sign in with a role. This replaces an earlier rule for the same WHO.
    Admit {
        /// An address, a domain such as example.com, or group:NAME
        who: String,
        /// What they may do: viewer, operator or owner
        #[arg(long)]
        role: Role,
        #[command(flatten)]
        limits: RoleLimits,
        /// Let each one's coding jobs cost this many US dollars in a day (UTC) [default: as it was]
        #[arg(long, value_name = "USD", value_parser = micro_usd)]
        daily_budget: Option<u64>,
        /// Keep the roles that the earlier rule gives
        #[arg(long)]
        add: bool,
    },
    /// Delete a rule. Whoever it admits loses its roles at once.
    Withdraw {
        /// An address, a domain such as example.com, or group:NAME
        who: String,
    },
    /// List the rules, and the people who have signed in (the default)
    List,
    /// End a person's sessions, tokens and channels, and keep them out whatever rule matches them
    Remove {
        /// Their address. Admit it to let them in again.
        address: String,
    },
}

/// The flags that limit a role to some machines.
#[derive(Args)]
pub struct RoleLimits {
    /// Limit the role to the machines that have all of these labels
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    pub label: Vec<String>,
    /// Limit the role to this machine, besides any that --label gives. Repeat the flag for more.
    #[arg(long)]
    pub machine: Vec<String>,
}

#[derive(Serialize)]
struct Listing {
    admissions: Vec<Admission>,
    people: Vec<Person>,
}

impl People {
    pub async fn run(self, client: &mut Client) -> Result<()> {
        match self.action.unwrap_or(Action::List) {
            Action::Admit { who, role, limits, daily_budget, add } => {
                let (labels, machines) =
                    (limits.label.into_iter().collect(), limits.machine.into_iter().collect());
                let new = NewAdmission {
                    who,
                    role,
                    labels,
                    machines,
                    daily_micro_usd: daily_budget,
                    add,
                };
                let rule: Admission = client.post("admissions", &new).await?;
                self.format.print(&rule, |it| out!("Admitted {} as {}.", it.who, roles(&it.roles)))
            }
            Action::Withdraw { who } => {
                let rule: Admission = client.post("admissions/withdraw", &Who { who }).await?;
                let people: Vec<Person> = client.get("people").await.unwrap_or_default();
                if let Some(person) =
                    people.iter().find(|it| it.address == rule.who && !it.roles.is_empty())
                {
                    note!(
                        "other rules still admit them as {}; `ac-agent console people remove` keeps them out",
                        roles(&person.roles)
                    );
                }
                self.format.print(&rule, |it| out!("Withdrew the rule for {}.", it.who))
            }
            Action::Remove { address } => {
                let person: Person = client.post("people/remove", &Who { who: address }).await?;
                self.format.print(&person, |it| out!("Removed {}.", it.address))
            }
            Action::List => {
                let listing = Listing {
                    admissions: client.get("admissions").await?,
                    people: client.get("people").await?,
                };
                self.format.print(&listing, print)
            }
        }
    }
}

fn print(Listing { admissions, people }: &Listing) -> Result<()> {
    if admissions.is_empty() && people.is_empty() {
        note!("nobody is admitted yet; run `ac-agent console people admit WHO --role ROLE`");
        return Ok(());
    }
    let budget =
        |micro: Option<u64>| micro.map(|it| format!("${}", it as f64 / 1e6)).unwrap_or_default();
    let rule = |it: &Admission| [it.who.clone(), roles(&it.roles), budget(it.daily_micro_usd)];
    output::table_with_headings(["RULE", "ROLES", "DAILY BUDGET"], admissions.iter().map(rule))?;
    let person = |it: &Person| {
        [
            it.address.clone(),
            if it.removed { "removed".into() } else { roles(&it.roles) },
            it.signed_in_at.map(output::time).unwrap_or_default(),
            output::one_line(&Vec::from_iter(it.groups.iter().cloned()).join(", ")),
        ]
    };
    out!("")?;
    output::table_with_headings(
        ["PERSON", "ROLES", "SIGNED IN", "GROUPS"],
        people.iter().map(person),
    )
}

fn roles(roles: &[ScopedRole]) -> String {
    if roles.is_empty() {
        return "none".into();
    }
    Vec::from_iter(roles.iter().map(ToString::to_string)).join("; ")
}
