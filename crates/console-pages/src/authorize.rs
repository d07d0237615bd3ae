//! The page on which a user lets an MCP client use a machine's tools.

use ac_config::is_loopback;
use ac_console::services::mcp::{AuthorizationRequest, ConsentError};
use ac_protocol::relay::OAuthToken;
use axum::extract::RawQuery;
use maud::{Markup, html};
use serde_json::json;
use url::Url;

use crate::{
    Page, PageRequest,
    actions::Action,
    components::{self, counted},
    words,
};

const TITLE: &str = "Connect a chat client";

pub async fn show(request: PageRequest, RawQuery(query): RawQuery) -> Page {
    let (app, query) = (&request.app, query.unwrap_or_default());
    let content = match app.mcp.check(&query, &app.endpoint.base(&request.headers)).await {
        Ok(asked) => consent(
            &request,
            &asked,
            &app.mcp.choices(&request.session.caller, &asked).await?,
            &query,
        ),
        // Anyone can register a client, so the browser goes there only if the user chooses to.
        Err(ConsentError::ForClient { message, redirect }) => html! {
            h1 { (TITLE) }
            p.note.bad { (message) }
            p { a href=(redirect) { "Go back to " (place(&redirect)) } }
        },
        Err(ConsentError::Refused(error)) => return Err(error.into()),
    };
    // What the user reads must be what they allow, so this page is not refreshed.
    request.page("", TITLE, html! { section.card.narrow data-pace="still" { (content) } }).await
}

fn consent(
    request: &PageRequest,
    asked: &AuthorizationRequest,
    tokens: &[OAuthToken],
    query: &str,
) -> Markup {
    let AuthorizationRequest { client, machine, redirect, .. } = asked;
    let allow = |token: &OAuthToken| {
        Action::new("mcp-consents").body(json!({ "query": query, "token": token.id }))
    };
    html! {
        h1 { "Let " (words::visible(&client.client_name)) " use " (machine.name) "?" }
        p { "Allow this only if you have just added this machine to that client yourself. The machine records what it does under your name, " strong { (request.session.caller.name) } "." }
        dl.facts {
            div { dt { "Machine" } dd { (machine.name) } }
            div { dt { "Access goes to" } dd { strong { (place(redirect)) } } }
            div { dt { "Client's name" } dd { @match &client.published_by { Some(host) => { "published by " (host) } None => "not verified" } } }
        }
        @if tokens.is_empty() {
            p.note { "The machine's owner has not opened any tools to chat clients that sign in. They can run this on " (machine.name) ". Then load this page again." }
            (components::command("ac-agent token add chat --oauth --paths FOLDER"))
        }
        @for token in tokens {
            section.stack.apart id={ "token-" (token.id) } aria-label=(token.name) {
                (tools(token))
                div.actions { (allow(token).button(&if tokens.len() == 1 { "Allow".into() } else { format!("Allow {}", token.name) }, "primary")) }
            }
        }
        p.apart { a.button href=(asked.denial()) { "Deny" } }
    }
}

fn tools(OAuthToken { name, tools, paths, shell, read_only, .. }: &OAuthToken) -> Markup {
    html! {
        h2 { (counted(tools.len() as u64, "tool")) " in the set “" (name) "”" }
        p {
            @if *read_only { "They can change nothing. " } @else if *shell { "They can run commands, and change files. " } @else { "They can change files, and cannot run commands. " }
            @if paths.is_empty() { "They reach no folder." } @else { "They reach " @for (index, path) in paths.iter().enumerate() { @if index > 0 { ", " } code { (path) } } "." }
        }
        p.sub { (tools.join(", ")) }
    }
}

fn place(redirect: &Url) -> String {
    match redirect.host_str() {
        _ if is_loopback(redirect) => "a program on this computer".into(),
        Some(host) if redirect.scheme() == "https" => host.into(),
        _ => format!("the program that opens {}: links", redirect.scheme()),
    }
}
