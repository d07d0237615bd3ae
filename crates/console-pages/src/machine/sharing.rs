//! Whose a machine is, and the forms that share it.

use ac_console_api::{Machine, Role};
use maud::{Markup, html};
use serde_json::json;

use super::manage;
use crate::{
    PageRequest,
    actions::{Action, Seen},
    components,
};

/// It is nothing for a machine that belongs to the whole console.
pub fn section(request: &PageRequest, machine: &Machine) -> Markup {
    let Machine { name, sharing, .. } = machine;
    let Some(person) = &sharing.paired_by else { return html! {} };
    let is_mine = request.session.caller.rights.person.as_ref() == Some(person);
    let may_change = !machine.forgotten
        && (is_mine && request.may(Role::Owner) || request.may_everywhere(Role::Owner));
    let action = |route: &str| {
        Action::on(Seen::machine(machine), format!("machines/{}/{route}", machine.id))
    };
    let will_see = if is_mine {
        String::new()
    } else {
        format!(" {person} will see that you did this, and each job that anyone then looks at.")
    };
    let rows = html! {
        @for (other, role) in &sharing.shared_with {
            tr id={ "shared-" (hex::encode(other)) } {
                td.main { (other) }
                td data-label="Role" { (role) }
                td { @if may_change { div.actions { (action("unshare").body(json!({ "with": other })).done(format!("No longer shared with {other}.")).button("Stop sharing", "small")) } } }
            }
        }
    };
    let with_one = html! {
        label { "Share with" input type="email" name="with" required data-expects="Give the address that they sign in with." placeholder="name@example.com" autocapitalize="none"; }
        label { "As" select name="role" { (components::roles(Role::Operator)) } }
        button { "Share" }
    };
    html! {
        section #sharing.card.stack {
            h2 { "Who has this machine" }
            p {
                @if is_mine { "You" } @else { (person) } " paired it. "
                @if !sharing.private { "It is shared with the whole console, so everyone has their usual role on it." }
                @else if machine.role.is_none() { "It is private, so you cannot see its jobs or its conversations." }
                @else if sharing.shared_with.is_empty() { "It is private. Nobody else can see or use its jobs and conversations." }
                @else { "It is private, except to these people." }
            }
            @if sharing.shared_by_console {
                p.note { "An owner of the console has shared it. " a href={ "activity?machine=" (machine.id) } { "See who did what" } "." }
            }
            div #shares { @if !sharing.shared_with.is_empty() { (components::table(&["Person", "Role", "Actions"], rows)) } }
            @if may_change {
                (action("share").id("share").confirm((!is_mine).then(|| format!("Share {name}?{will_see}"))).done("Shared.").form("row", with_one))
                div.actions.apart {
                    @if sharing.private {
                        (action("share").confirm(format!("Share {name} with the whole console? Its earlier jobs and conversations are shared too.{will_see}")).done("Shared.").button("Share with the whole console", ""))
                    } @else {
                        (action("unshare").done(format!("{name} is private again.")).button("Make it private", ""))
                    }
                }
            }
        }
    }
}

/// All that an owner of the console sees of another person's private machine.
pub fn someone_elses(request: &PageRequest, machine: &Machine) -> Markup {
    html! {
        div.heading { h1 { (machine.name) } (components::machine_state(machine)) }
        (components::keep_in_address("id", machine))
        (section(request, machine))
        @if !machine.forgotten { (manage::section(request, machine)) }
    }
}
