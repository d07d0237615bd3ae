//! Serves the scripts, the style sheet and the icon, which are compiled in.

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

macro_rules! assets {
    ($($name:literal: $kind:literal),*) => {
        [$(($name, $kind, include_str!(concat!("../../assets/", $name)))),*]
    };
}

const ASSETS: [(&str, &str, &str); 9] = assets![
    "console.css": "text/css; charset=utf-8",
    "icon.svg": "image/svg+xml",
    "console.js": "text/javascript",
    "api.js": "text/javascript",
    "forms.js": "text/javascript",
    "live.js": "text/javascript",
    "log.js": "text/javascript",
    "panels.js": "text/javascript",
    "sign-in.js": "text/javascript"
];

pub async fn serve(Path(wanted): Path<String>) -> Response {
    match ASSETS.into_iter().find(|(name, ..)| *name == wanted) {
        Some((_, kind, text)) => ([(header::CONTENT_TYPE, kind)], text).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
