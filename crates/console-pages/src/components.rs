//! Small pieces that several pages have.

use ac_console_api::{JobView, Machine, MachineState, Role};
use ac_console_store::{Error, Result, now};
pub use ac_os::rfc3339;
use ac_protocol::{
    Timestamp,
    coding::Usage,
    job::{JobSpec, Permission, Status},
};
use maud::{Markup, html};

use crate::words;

pub const PAGE_SIZE: usize = 50;

/// A page's address, with those of the fields that are there.
pub fn href(page: &str, fields: &[(&str, Option<&str>)]) -> String {
    let present = fields.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    format!(
        "{page}?{}",
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(present).finish()
    )
}

/// Has the page's script put a machine's id in the address. A name there would fail after a rename.
pub fn keep_in_address(field: &str, machine: &Machine) -> Markup {
    html! { input type="hidden" data-address=(field) value=(machine.id); }
}

pub fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub fn machine_state(machine: &Machine) -> Markup {
    match machine.state() {
        _ if machine.forgotten => badge("", "removed"),
        "online" if machine.profile.offer.draining => badge("warn", "draining"),
        "online" => badge("good", "online"),
        "revoked" => badge("bad", "revoked"),
        other => badge("", other),
    }
}

pub fn job_status(JobView { job, machine_state, queue, .. }: &JobView) -> Markup {
    let asks =
        job.awaiting_approval || job.conversation.as_ref().is_some_and(|it| !it.waiting.is_empty());
    match job.status {
        other if !other.is_final() && *machine_state == Some(MachineState::Revoked) => {
            badge("warn", "unknown, machine revoked")
        }
        Status::Queued | Status::Running if asks => badge("warn", "needs an answer"),
        Status::Running if *machine_state != Some(MachineState::Online) => {
            badge("busy", "running, offline")
        }
        Status::Pending if queue.is_some() => badge("", "waits for a machine"),
        Status::Queued if job.awaits_reset() => badge("", "waits for a limit"),
        other => status(other),
    }
}

pub fn status(status: Status) -> Markup {
    match status {
        Status::Running => badge("busy", "running"),
        Status::Done => badge("good", "done"),
        Status::Failed => badge("bad", "failed"),
        Status::TimedOut => badge("bad", "timed out"),
        Status::Interrupted => badge("warn", "interrupted"),
        Status::Pending | Status::Queued | Status::Cancelled => badge("", status.as_str()),
    }
}

/// A job's machine as a link, or the labels that it waits for.
pub fn machine_of(view: &JobView) -> Markup {
    html! {
        @if let Some(id) = &view.machine { a href={ "machine?id=" (id) } { (view.machine_label()) } }
        @else if let Some(queue) = view.queue.as_ref().filter(|it| !it.labels.is_empty()) { "any with " (tags(&queue.labels)) }
        @else { span.muted { @if view.queue.is_some() { "any" } @else { "none" } } }
    }
}

pub fn labels(machine: &Machine) -> Markup {
    tags(&machine.labels)
}

pub fn tags<'a>(labels: impl IntoIterator<Item = &'a String>) -> Markup {
    html! { @for label in labels { a.tag href=(href("machines", &[("label", Some(label))])) { (label) } " " } }
}

/// The options of a menu.
pub fn permissions(selected: Option<Permission>) -> Markup {
    let choices = [Permission::ReadOnly, Permission::WorkspaceWrite, Permission::FullAccess];
    html! { @for it in choices { option value=(it) selected[Some(it) == selected] { (words::permission(it)) } } }
}

/// The options of a menu.
pub fn roles(selected: Role) -> Markup {
    html! { @for role in Role::ALL { option value=(role) selected[role == selected] { (role) } } }
}

/// The fields that choose a role, and limit it to some machines.
pub fn scoped_role_fields(selected: Role) -> Markup {
    html! {
        label { "Role" select name="role" { (roles(selected)) } }
        label { "Only with the labels" input name="labels" data-as="list" placeholder="Any" autocapitalize="none"; }
        label { "Or on the machines" input name="machines" data-as="names" placeholder="Any" autocapitalize="none"; }
    }
}

/// The form for the code that a machine or a command line shows. `page` decides on it.
pub fn code_form(page: &str, label: &str, typed: Option<&str>, mistake: Option<&str>) -> Markup {
    html! {
        // Each refresh would count as another wrong code.
        form #code.row action=(page) data-pace=[mistake.map(|_| "still")] {
            label { (label)
                input name="user_code" value=[typed] placeholder="XXXX-XXXX" required autocomplete="off" autocapitalize="characters"
                    autofocus[mistake.is_some()] aria-invalid=[mistake.map(|_| "true")] aria-describedby=[mistake.map(|_| "wrong-code")];
                @if let Some(mistake) = mistake { span #wrong-code.error aria-hidden="true" { (with_code(mistake)) } }
            }
            button.primary { "Continue" }
        }
    }
}

/// The field that lets a conversation go on by itself after a provider's limit.
pub fn continue_after_limit(name: &str, value: Option<u8>) -> Markup {
    html! {
        label { "Continue after a usage limit"
            input type="number" name=(name) value=[value] data-as="number" min="0" max=(JobSpec::MAX_CONTINUES_AFTER_LIMIT) placeholder="Times in a row";
        }
    }
}

/// Shows a time relative to now, such as "5 min ago".
pub fn relative_time(at: Timestamp) -> Markup {
    let exact = rfc3339(at);
    let seconds = now().saturating_sub(at) / 1000;
    // What was just set to last 90 days is not to read as 89.
    let slack = if seconds <= -60 { 30 } else { 0 };
    let span = match seconds.unsigned_abs() + slack {
        ..60 => None,
        seconds @ ..3600 => Some(format!("{} min", seconds / 60)),
        seconds @ ..172_800 => Some(format!("{} h", seconds / 3600)),
        seconds => Some(format!("{} days", seconds / 86_400)),
    };
    let text =
        span.map(|span| if seconds < 0 { format!("in {span}") } else { format!("{span} ago") });
    html! { time datetime=(exact) title=(exact) { (text.as_deref().unwrap_or(if seconds < 0 { "within a minute" } else { "just now" })) } }
}

/// Such as `09:30:00.250`, in UTC.
pub fn time_of_day(at: Timestamp) -> String {
    let (seconds, millis) = (at.div_euclid(1000).rem_euclid(86_400), at.rem_euclid(1000));
    format!("{:02}:{:02}:{:02}.{millis:03}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// How long a job ran, or has so far.
pub fn duration(view: &JobView) -> Option<String> {
    let millis = view.job.ended_at.unwrap_or_else(now).saturating_sub(view.job.started_at?).max(0);
    Some(match millis / 1000 {
        0 => format!("{millis} ms"),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    })
}

/// Formats a number with thousands separators.
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

pub fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn dollars(micro_usd: u64) -> String {
    match micro_usd {
        1..100 => "<$0.0001".into(),
        100..100_000 => format!("${:.4}", micro_usd as f64 / 1e6),
        _ => format!("${:.2}", micro_usd as f64 / 1e6),
    }
}

/// Shows a cost, and explains the mark of an estimate.
pub fn cost(usage: &Usage) -> Markup {
    let text = cost_text(usage);
    html! {
        @if let Some(rest) = text.strip_prefix('~') { abbr title="estimated from a price list" { "~" } (rest) }
        @else { (text) }
    }
}

/// Neither use with no price nor the lack of any report reads as zero.
pub fn cost_text(usage: &Usage) -> String {
    let mark = if usage.estimated_micro_usd > 0 { "~" } else { "" };
    let priced = format!("{mark}{}", dollars(usage.micro_usd));
    match usage.unpriced_requests.max(0).unsigned_abs() {
        _ if *usage == Usage::default() => "none reported".into(),
        0 => priced,
        count if usage.micro_usd == 0 => format!("{} unpriced", number(count)),
        count => format!("{priced} + {} unpriced", number(count)),
    }
}

/// Renders one of the console's messages, in which backticks mark code.
pub fn with_code(message: &str) -> Markup {
    html! { @for (index, part) in message.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn command(text: &str) -> Markup {
    html! { div.command { code { (text) } button.small type="button" data-copy { "Copy" } } }
}

/// Its rows become cards on a narrow screen, where each cell's `data-label` stands for its heading.
pub fn table(heads: &[&str], rows: Markup) -> Markup {
    html! { table.list { thead { tr { @for head in heads { th scope="col" { span.unseen[*head == "Actions"] { (head) } } } } } tbody { (rows) } } }
}

/// What an empty list says: that it is empty, and what to do next.
pub fn empty(fact: &str, next: Markup) -> Markup {
    html! { div.card.empty { p { strong { (fact) } } p { (next) } } }
}

/// A link to the form for a new job, or what a viewer can do in its place.
pub fn start_a_job(may_act: bool) -> Markup {
    html! { @if may_act { a href="new" { "Start a job" } ", and it will appear here." } @else { "It will appear here when an operator starts one." } }
}

/// Separates a mistake in a filter's field, which is shown by that field, from any other failure.
pub fn or_mistake<T: Default>(found: Result<T>) -> Result<(T, Option<String>)> {
    match found {
        Ok(found) => Ok((found, None)),
        Err(Error::Refused(fault)) if fault.details.contains_key("field") => {
            Ok((T::default(), Some(words::refusal(&fault))))
        }
        Err(other) => Err(other),
    }
}

/// The form above a list. Without `autocomplete`, Back would refill it with a filter that the list
/// does not have.
pub fn filters(page: &str, fields: Markup) -> Markup {
    html! { form.filters role="search" action=(page) autocomplete="off" { (fields) button { "Filter" } } }
}

/// A text field of a filter, and the mistake that was made in it.
pub fn filter_field(label: &str, name: &str, value: Option<&str>, mistake: Option<&str>) -> Markup {
    let note = mistake.map(|_| format!("{name}-mistake"));
    html! {
        input.short name=(name) value=[value] placeholder=(label) aria-label=(label) autocapitalize="none"
            aria-invalid=[mistake.map(|_| "true")] aria-describedby=[&note];
        @if let Some(mistake) = mistake { span.error id=[&note] { (with_code(mistake)) } }
    }
}

pub fn pager(first: Option<String>, next: Option<String>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" {
                @if let Some(first) = first { a.button href=(first) { "First page" } }
                @if let Some(next) = next { a.button rel="next" href=(next) { "Next page" } }
            }
        }
    }
}

/// Truncates a list to one page. If there is a next page, returns the last entry, from which it
/// continues.
pub fn last_of_page<T>(entries: &mut Vec<T>) -> Option<&T> {
    let has_more = entries.len() > PAGE_SIZE;
    entries.truncate(PAGE_SIZE);
    entries.last().filter(|_| has_more)
}
