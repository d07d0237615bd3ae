//! Serves the scripts, the style sheets and the icon, which are compiled in.

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

macro_rules! assets {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../assets/", $name)))),*]
    };
}

const ASSETS: &[(&str, &str)] = assets![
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
    "usage.css",
];

pub async fn serve(Path(wanted): Path<String>) -> Response {
    let Some((name, text)) = ASSETS.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    ([(header::CONTENT_TYPE, media_type)], *text).into_response()
}
