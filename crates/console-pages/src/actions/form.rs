//! Renders an action as a form, with the `data-` attributes that `assets/actions.js` reads.

use ac_console_api::JobView;
use ac_protocol::Id;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::Seen;

/// One call of the API. `assets/fields.js` says how a form's fields are added to its body.
#[derive(Default)]
pub struct Action {
    route: String,
    seen: Option<Seen>,
    body: Option<Value>,
    id: Option<String>,
    confirm: Option<String>,
    done: Option<String>,
    page: Option<String>,
    /// The page of the job that it starts.
    job_page: Option<&'static str>,
    has_request_id: bool,
    edits: bool,
}

impl Action {
    /// Acts on something that the page shows. `route` is the API's, without `api/`.
    pub fn on(seen: Seen, route: impl Into<String>) -> Self {
        Self { seen: Some(seen), ..Self::new(route) }
    }

    /// For what has no version: something new, or something that can be used only once.
    pub fn new(route: impl Into<String>) -> Self {
        Self { route: route.into(), ..Self::default() }
    }

    /// Calls a verb, whose input the form's fields name as `body.FIELD`.
    pub fn verb(seen: Seen, machine: &Id, verb: &str, input: Value) -> Self {
        let route = format!("machines/{machine}/requests");
        Self::on(seen, route).body(json!({ "verb": verb, "body": input })).with_request_id()
    }

    /// Calls a verb on a job's machine. A job with none has nothing that a verb could act on.
    pub fn verb_for(seen: Seen, view: &JobView, verb: &str, input: Value) -> Self {
        view.machine
            .as_ref()
            .map(|machine| Self::verb(seen, machine, verb, input))
            .unwrap_or_default()
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Keeps the form, and what is typed in it, when its route or its body changes.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Asks this first.
    pub fn confirm(self, question: impl Into<Option<String>>) -> Self {
        Self { confirm: question.into(), ..self }
    }

    /// Says this afterwards.
    pub fn done(self, message: impl Into<String>) -> Self {
        Self { done: Some(message.into()), ..self }
    }

    /// Goes to this page afterwards.
    pub fn then_open(self, page: impl Into<String>) -> Self {
        Self { page: Some(page.into()), ..self }
    }

    /// It starts a job, or a run on many machines, and goes to that page.
    pub fn opens_job(self) -> Self {
        Self { job_page: Some("job"), ..self.with_request_id() }
    }

    /// It starts a job, and goes to its terminal.
    pub fn opens_terminal(self) -> Self {
        Self { job_page: Some("terminal"), ..self.with_request_id() }
    }

    /// Sends its idempotency key as the body's `id` too, which the console stores.
    pub fn with_request_id(self) -> Self {
        Self { has_request_id: true, ..self }
    }

    /// Its fields show the target, so it keeps the version on which the user began to edit them.
    pub fn edits(self) -> Self {
        Self { edits: true, ..self }
    }

    /// A form with fields and buttons of the caller's, and a place for its messages.
    pub fn form(&self, class: &str, fields: Markup) -> Markup {
        self.wrap(class, html! { (fields) output {} })
    }

    /// A lone button.
    pub fn button(&self, label: &str, class: &str) -> Markup {
        self.wrap("act", html! { button class=(class) { (label) } })
    }

    /// A form with no place for messages, which then appear at the bottom of the screen.
    pub fn wrap(&self, class: &str, content: Markup) -> Markup {
        html! {
            // Before the script has loaded, `dialog` keeps a press from putting the fields in the address.
            form id=[&self.id] class=(class) method="dialog" novalidate autocomplete="off" data-api=(self.route)
                data-body=[self.body.as_ref().map(Value::to_string)] data-seen=[self.seen.as_ref().map(Seen::encode)]
                data-confirm=[&self.confirm] data-done=[&self.done] data-page=[&self.page]
                data-then=[self.job_page] data-with-id[self.has_request_id] data-edits[self.edits] { (content) }
        }
    }
}
