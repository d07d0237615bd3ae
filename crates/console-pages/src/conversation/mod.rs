//! A conversation's page: its thread or its changes, between a bar and a reply box that stay in view.
//!
//! `assets/conversation.js` scrolls it, and keeps the reader's place in the address.

mod entries;
mod frame;
mod part;
mod review;
mod thread;
pub mod tool_input;
pub mod transcript;

use ac_console_api::ConversationView;
use ac_console_store::{Error, JobRow, Members, Result};
use ac_protocol::{ErrorCode, Id};
use maud::{Markup, html};
use serde::Deserialize;

pub use self::{entries::tool_panel, part::is_turn};
use self::{part::Part, thread::Landing};
use crate::{Page, PageRequest, layout::PageQuery};

#[derive(Deserialize)]
pub struct Params {
    id: Id,
    #[serde(default)]
    view: View,
    /// The turn or command to land on, or whose changes to show.
    turn: Option<Id>,
    /// Show the part that begins at this position in the log of `turn`.
    from: Option<u64>,
    /// Show the part that ends there.
    until: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum View {
    #[default]
    Thread,
    Changes,
}

/// What each part of the page needs.
struct Chat {
    request: PageRequest,
    conversation: ConversationView,
    /// The sequence number of its first job.
    first: i64,
    /// The job that runs, or is next to.
    active: Option<JobRow>,
    /// The turn that takes follow-ups.
    open_turn: Option<JobRow>,
}

pub async fn show(request: PageRequest, PageQuery(params): PageQuery<Params>) -> Page {
    render(&request, params).await
}

/// The page of a job that is a turn.
pub async fn show_turn(request: &PageRequest, id: Id) -> Page {
    let turn = Some(id.clone());
    render(request, Params { id, view: View::Thread, turn, from: None, until: None }).await
}

async fn render(request: &PageRequest, params: Params) -> Page {
    let chat = Chat::read(request, params.id.clone()).await?;
    let turn = match params.turn.clone() {
        Some(id) => Some(chat.member(id).await?),
        None => None,
    };
    let (body, is_at_end) = match params.view {
        View::Changes => (review::render(&chat, turn.as_ref()).await?, true),
        View::Thread => {
            let (part, landing) = chat.choose_part(turn.as_ref(), &params).await?;
            (thread::render(&chat, &part, landing).await?, part.later.is_none())
        }
    };
    let is_quick = chat.active.is_some() && is_at_end && params.view == View::Thread;
    let content = html! {
        div #chat.wide-view[params.view == View::Changes] data-pace=[is_quick.then_some("quick")] {
            (frame::bar(&chat, params.view).await?)
            (body)
            (frame::dock(&chat, params.view).await?)
        }
    };
    request.page("Conversations", chat.title(), content).await
}

impl Chat {
    async fn read(request: &PageRequest, id: Id) -> Result<Self> {
        let app = &request.app;
        let conversation = app.conversations.summary(&request.session.caller, id).await?;
        let JobRow { seq: first, view, .. } = app.jobs.get(conversation.id.clone()).await?;
        let request = request.about_job(&view).await?;
        let mut chat = Self { request, conversation, first, active: None, open_turn: None };
        for seq in app.conversations.members(first, Members::Unfinished).await? {
            let row = app.jobs.get_by_seq(seq).await?;
            if row.view.job.awaits_reset() || row.view.job.status.is_final() {
                continue;
            }
            chat.active.get_or_insert_with(|| row.clone());
            if is_turn(&row, app.jobs.input(&row).await?.as_ref()) {
                chat.open_turn = Some(row);
                break;
            }
        }
        Ok(chat)
    }

    async fn member(&self, id: Id) -> Result<JobRow> {
        let row = self.request.app.jobs.get(id).await?;
        let foreign = || Error::refused(ErrorCode::NotFound, "this conversation has no such turn");
        Some(row).filter(|row| row.conversation == Some(self.first)).ok_or_else(foreign)
    }

    async fn choose_part(&self, turn: Option<&JobRow>, params: &Params) -> Result<(Part, Landing)> {
        let app = &self.request.app;
        if let Some((row, at)) = turn.zip(params.from) {
            return Ok((Part::from(app, self.first, row, at).await?, Landing::Start));
        }
        let end = turn.zip(params.until);
        let part = Part::until(app, self.first, end).await?;
        let Some(row) = turn.filter(|_| end.is_none()) else { return Ok((part, Landing::End)) };
        let index = part.pieces.iter().position(|piece| piece.row.seq == row.seq);
        let on_turn = Landing::Turn(row.view.job.id.clone());
        Ok(match index {
            Some(index) if index + 1 == part.pieces.len() || !row.view.job.status.is_final() => {
                (part, Landing::End)
            }
            Some(index) if part.pieces[index].transcript.start == 0 => (part, on_turn),
            _ => (Part::from(app, self.first, row, 0).await?, on_turn),
        })
    }

    fn title(&self) -> &str {
        let ConversationView { title, id, .. } = &self.conversation;
        if title.is_empty() { id.as_str() } else { title }
    }

    fn address(&self) -> String {
        format!("conversation?id={}", self.conversation.id)
    }

    /// Where it works, and who does the work.
    fn about(&self) -> Markup {
        let it = &self.conversation;
        html! {
            p.about {
                @if let Some(agent) = &it.agent { a href={ "agents?agent=" (agent) "&machine=" (it.machine) } { (agent) } }
                @else { (it.runtime.as_deref().unwrap_or("A coding agent")) }
                " on " a href={ "machine?id=" (it.machine) } { (it.machine_name) }
                @if let Some(repo) = &it.repo { " · " (repo) }
                @if let Some(tree) = &it.worktree { " · " code { (tree.branch) } }
                @if let Some(key) = &it.session_key { " · key " (key) }
            }
        }
    }
}

/// The address of a conversation's changes: those of one job, or else all.
pub fn changes_address(conversation: &Id, job: Option<&Id>) -> String {
    let turn = job.map(|job| format!("&turn={job}")).unwrap_or_default();
    format!("conversation?id={conversation}&view=changes{turn}")
}
