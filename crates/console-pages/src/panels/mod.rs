//! Panels: the parts of a page that need a request to a machine. Each renders one verb's answer.

mod diff;
mod repos;
mod scans;
pub mod schedules;
pub mod skills;
mod worktrees;

use std::time::Duration;

use ac_console_api::{NewRequest, Role};
use ac_console_store::{Error, Result, json_bounds};
use ac_os::thread::blocking;
use ac_protocol::{
    ErrorCode, Fault, Id, agents,
    coding::{self, DiffRequest, DiffScope},
};
use axum::{
    Form,
    http::StatusCode,
    response::{Html, IntoResponse},
};
use maud::{Markup, html};
pub use scans::SCANS;
use serde::Deserialize;
use serde_json::{Value, json, value::to_raw_value};

use self::diff::DiffPanel;
use crate::{
    Page, PageRequest,
    components::{self, href},
    conversation,
    json::{items, text},
    words,
};

/// After this the page asks again, with the same request's id.
const HOLD: Duration = Duration::from_secs(20);
/// A page does not wait for a machine that has gone away.
const WAIT_MS: u64 = 5000;

#[derive(Deserialize)]
pub struct Params {
    form_token: String,
    request: Id,
    machine: Id,
    kind: String,
    /// A repository, a job or an agent.
    #[serde(default)]
    of: String,
    /// Which part of it.
    #[serde(default)]
    at: String,
}

/// The place in a page that `assets/panels.js` fills. `of` is a repository, a job or an agent.
pub fn frame(machine: &Id, kind: &str, of: Option<&str>) -> Markup {
    html! { div data-panel=(href("", &[("machine", Some(machine.as_str())), ("kind", Some(kind)), ("of", of)])) {} }
}

/// The same, for a part of a job's log or patch.
pub fn frame_at(machine: &Id, kind: &str, job: &str, at: &str) -> Markup {
    let fields = [("machine", machine.as_str()), ("kind", kind), ("of", job), ("at", at)];
    html! { div.stored data-panel=(href("", &fields.map(|(name, value)| (name, Some(value))))) {} }
}

pub async fn show(request: PageRequest, Form(params): Form<Params>) -> Page {
    request.check_form(&params.form_token)?;
    let (status, markup) = match render(&request, &params).await {
        Ok(Some(markup)) => (StatusCode::OK, markup),
        Ok(None) => (StatusCode::ACCEPTED, html! {}),
        // These only suggest values for a field.
        Err(_) if params.kind == "repo-names" => (StatusCode::OK, html! {}),
        Err(error) => {
            let fault = error.into_fault();
            let status = if fault.code == ErrorCode::NotGranted {
                StatusCode::FORBIDDEN
            } else {
                StatusCode::CONFLICT
            };
            (status, html! { p.note { (components::with_code(&words::refusal(&fault))) } })
        }
    };
    // The header tells a panel from a proxy's error page.
    Ok((status, [("x-panel", "1")], Html(markup.into_string())).into_response())
}

/// Requests and renders a panel. Returns `None` while the machine has not answered.
async fn render(request: &PageRequest, params: &Params) -> Result<Option<Markup>> {
    let Params { request: request_id, machine, kind, of, at, .. } = params;
    let mut diff = DiffPanel {
        machine: machine.clone(),
        kind: kind.clone(),
        job: of.clone(),
        at: at.clone(),
        takes_comments: false,
    };
    let scan = SCANS.iter().find(|scan| scan.kind == kind);
    let (verb, body) = match (&**kind, scan) {
        ("repos" | "repo-names", _) => ("repos.list".into(), json!({})),
        ("repo", _) => ("repos.status".into(), json!({ "name": of })),
        ("schedules", _) => ("schedules.list".into(), json!({})),
        ("worktrees", _) => ("worktrees.list".into(), json!({})),
        ("skills", _) => (agents::LIST_SKILLS.into(), json!({})),
        ("tool", _) => return conversation::tool_panel(request, of, at).await.map(Some),
        ("diff" | "turn-diff", _) => {
            let scope = if kind == "diff" { DiffScope::Total } else { DiffScope::Turn };
            let job: Id =
                of.parse().map_err(|_| Error::refused(ErrorCode::NotFound, "no such job"))?;
            let caller = &request.session.caller;
            let view = request.app.jobs.get_as(caller, job.clone()).await?.view;
            diff.takes_comments = view.conversation_id.is_some()
                && request.about_job(&view).await?.may(Role::Operator);
            if let Some(patch) = request.app.jobs.stored_diff(caller, job.clone(), scope).await? {
                return Ok(Some(blocking(move || diff.render(&patch)).await));
            }
            (coding::DIFF.into(), json!(DiffRequest::new(job, scope)))
        }
        ("preflight", _) => ("preflight.run".into(), json!({})),
        (_, Some(_)) => (format!("scan.{kind}"), json!({})),
        (_, None) => return Err(Error::refused(ErrorCode::NotFound, "no such panel")),
    };
    let app = &request.app;
    let caller = &request.session.caller;
    request.app.requests.check_role(caller, &verb)?;
    let found = app.machines.get(machine.to_string()).await?;
    // A scan's result stays readable, since its address names its request.
    if !found.online
        && app.requests.find(caller, machine.to_string(), None, request_id.clone()).await.is_err()
    {
        return Err(Error::refused(
            ErrorCode::Conflict,
            "the machine is offline; this will be shown when it connects",
        ));
    }
    let new = NewRequest {
        requires: Vec::new(),
        id: Some(request_id.clone()),
        plugin: None,
        verb,
        body: Some(to_raw_value(&body)?),
        wait_ms: Some(WAIT_MS),
        signature: None,
        agent: None,
    };
    let Some(answer) = app
        .requests
        .await_answer(app.requests.submit(caller, machine.to_string(), new).await?.0, HOLD)
        .await?
        .answer
    else {
        return Ok(None);
    };
    let bound = match of.parse::<Id>() {
        Ok(agent) if kind == "skills" => app.agents.skills_on(found.id.clone(), agent).await?,
        _ => Vec::new(),
    };
    let kind = kind.clone();
    let machine = found;
    let of = of.clone();
    let may_act = request.about(&machine).may(Role::Operator);
    // A patch or a scan can be megabytes.
    blocking(move || {
        let value: Value = json_bounds::PANEL.parse(answer.get().as_bytes())?;
        if value["ok"] == false {
            return Err(Fault::from_body(answer.get().as_bytes())?.into());
        }
        Ok(Some(match (&*kind, scan) {
            (_, Some(scan)) => scan.render(&value["payload"]),
            ("repos", _) => repos::list(&machine, &value, may_act),
            ("repo-names", _) => html! { datalist #repos { @for repo in items(&value["repos"]) { option value=(text(&repo["name"])) {} } } },
            ("worktrees", _) => worktrees::list(&value),
            ("repo", _) => repos::status(&value),
            ("schedules", _) => schedules::list(&machine, &value, may_act),
            ("skills", _) => {
                let unknown = |_| Error::refused(ErrorCode::Failed, "The machine's answer has an unknown form.");
                skills::list(&machine, serde_json::from_value(value).map_err(unknown)?, &of, &bound, may_act)
            }
            ("diff" | "turn-diff", _) => diff.render(&serde_json::from_value(value)?),
            _ => scans::preflight(&value),
        }))
    })
    .await
}
