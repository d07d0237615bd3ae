//! The page that says why another page cannot be shown.

use std::sync::Arc;

use ac_console::{
    http::error::{ApiError, http_status},
    state::ServerState,
};
use ac_console_store::Error;
use ac_protocol::{ErrorCode, Fault};
use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, Uri, header},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

use crate::{PageRequest, components, layout, words};

pub type Page = Result<Response, PageError>;

/// Why a page is not shown.
pub enum PageError {
    Failed(Error),
    /// With the sign-in form.
    SignedOut(Box<Response>),
}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<ApiError> for PageError {
    fn from(error: ApiError) -> Self {
        Self::Failed(error.0)
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        match self {
            Self::SignedOut(form) => *form,
            Self::Failed(error) => Extension(error.into_fault()).into_response(),
        }
    }
}

/// Turns a [`PageError`] into a page, which has the menu if the browser is signed in.
pub async fn explain(
    State(app): State<Arc<ServerState>>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers().clone();
    let mut response = next.run(request).await;
    let Some(fault) = response.extensions_mut().remove::<Fault>() else { return response };
    let title = match fault.code {
        ErrorCode::NotFound => "Not found",
        ErrorCode::NotGranted => "Not allowed",
        _ => "That did not work",
    };
    let content = html! {
        section.card.narrow #problem {
            h1 { (title) }
            p { (components::with_code(&words::refusal(&fault))) }
            p { a href="./" { "Go to the home page" } }
        }
    };
    let framed = match PageRequest::of(&app, headers, None).await {
        Ok(Some(request)) => request.page("", title, content.clone()).await.ok(),
        _ => None,
    };
    let page = framed.unwrap_or_else(|| layout::document(title, None, content));
    (http_status(&fault), page).into_response()
}

pub async fn unknown_address(uri: Uri, headers: HeaderMap) -> Response {
    let accepted = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok());
    if !accepted.is_some_and(|it| it.contains("text/html")) {
        return StatusCode::NOT_FOUND.into_response();
    }
    // A page's links are relative, so it must be at the top.
    match uri.path().matches('/').count() {
        ..=1 => {
            let message = "there is no page at this address";
            PageError::Failed(Error::refused(ErrorCode::NotFound, message)).into_response()
        }
        depth => Redirect::to(&format!("{}not-found", "../".repeat(depth - 1))).into_response(),
    }
}
