//! What an owner can do to a machine: rename, label, upgrade, revoke and remove it.

use ac_console_api::{Machine, Role};
use ac_protocol::upgrade;
use maud::{Markup, html};
use serde_json::json;

use crate::{
    PageRequest,
    actions::{Action, Seen},
    components::counted,
};

pub fn section(request: &PageRequest, machine: &Machine) -> Markup {
    let Machine { id, name, .. } = machine;
    let on = |route: &str| Action::on(Seen::machine(machine), format!("machines/{id}{route}"));
    // An owner of the console can only revoke or remove another person's private machine.
    let is_owner = request.may(Role::Owner);
    let naming = html! {
        label { "Name" input name="name" data-if-edited value=(name) required maxlength="64" autocapitalize="none"; }
        label { "Labels"
            input name="addLabels" data-removed="removeLabels" data-field="labels" value=(Vec::from_iter(machine.labels.clone()).join(", ")) placeholder="linux, gpu" autocapitalize="none";
        }
        button { "Save" }
    };
    let version = html! {
        label { "Upgrade to version"
            input name="body.version" required pattern=r"v?\d+\.\d+\.\d+.*" data-expects="Give a version, such as 4.1.0." placeholder="4.1.0";
        }
        button { "Upgrade" }
    };
    let upgrade = Action::verb(Seen::machine(machine), id, upgrade::START, json!({}));
    html! {
        section #manage.card.stack {
            h2 { "Manage" }
            @if is_owner && request.may_everywhere(Role::Owner) { (on("").edits().done("Saved.").form("row", naming)) }
            @if is_owner && !machine.revoked { (upgrade.done("The upgrade has begun. Jobs go on meanwhile.").form("row", version)) }
            div.actions.apart[is_owner] {
                @if machine.revoked {
                    (on("/forget").confirm(removal_question(machine)).then_open("machines").button("Remove this machine", "danger"))
                    span.sub { "It leaves the list. Its jobs stay in the history." }
                } @else {
                    (on("/revoke").confirm(revocation_question(machine)).done(format!("Revoked {name}.")).button("Revoke this machine", "danger"))
                    span.sub { "It cannot connect until it is paired again." }
                }
            }
        }
    }
}

fn revocation_question(Machine { name, load, .. }: &Machine) -> String {
    let mut question = format!("Revoke {name}? It will be disconnected, and must be paired again.");
    if load.running > 0 {
        let jobs = counted(load.running.into(), "running job");
        question +=
            &format!(" It has {jobs}, which you could then no longer see or cancel from here.");
    }
    if load.waiting > 0 {
        question += &format!(" This cancels {}.", counted(load.waiting.into(), "waiting job"));
    }
    question
}

fn removal_question(Machine { name, load, .. }: &Machine) -> String {
    let mut question = format!("Remove {name} from this console? Its jobs stay in the history.");
    if let unfinished @ 1.. = load.running + load.waiting {
        question +=
            &format!(" The result of {} will never be known.", counted(unfinished.into(), "job"));
    }
    question
}
