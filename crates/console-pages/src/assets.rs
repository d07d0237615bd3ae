//! Serves the scripts, the style sheets and the icon, which are compiled in.

use std::sync::LazyLock;

use ac_console::http::Immutable;
use ac_os::token::TokenHash;
use axum::{
    Extension,
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

macro_rules! assets {
    ($($folder:literal: $($name:literal,)*;)*) => {
        &[$($(($name, include_str!(concat!("../", $folder, "/", $name))),)*)*]
    };
}

const ASSETS: &[(&str, &str)] = assets! {
    "assets":
    "actions.js",
    "console.css",
    "console.js",
    "conversation.css",
    "conversation.js",
    "dom.js",
    "fields.js",
    "icon.svg",
    "live.js",
    "log-view.js",
    "log.css",
    "log.js",
    "morph.js",
    "panels.js",
    "pointer.js",
    "reply.js",
    "review.js",
    "sign-in.js",
    "terminal-stream.js",
    "terminal-styles.js",
    "terminal.css",
    "terminal.js",
    "upload.js",
    "usage.css",
    ;
    "vendor":
    "addon-fit.mjs",
    "xterm.css",
    "xterm.mjs",
    ;
};

/// A hash of them all. It is a part of their addresses, so that browsers can keep them.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let all = String::from_iter(ASSETS.iter().map(|(_, text)| *text));
    hex::encode(&TokenHash::of(&all).0[..6])
});

pub fn href(name: &str) -> String {
    format!("assets/{}/{name}", *VERSION)
}

/// The scripts of every signed-in page, which a browser would otherwise find one import at a time.
pub fn modules() -> impl Iterator<Item = &'static str> {
    ASSETS.iter().map(|(name, _)| *name).filter(|name| {
        name.ends_with(".js") && *name != "sign-in.js" && !name.starts_with("terminal")
    })
}

pub async fn serve(Path((version, wanted)): Path<(String, String)>) -> Response {
    let Some((name, text)) = ASSETS.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    let caching = (version == *VERSION).then_some(Extension(Immutable));
    (caching, [(header::CONTENT_TYPE, media_type)], *text).into_response()
}
