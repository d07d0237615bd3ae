//! HTTP plumbing that knows nothing of machines or jobs.

pub mod body;
pub mod endpoint;
pub mod error;
pub mod listener;
pub mod proxies;
pub mod tls;

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, StatusCode},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};

/// The limit of every request body but a verb's.
pub const MAX_FORM_BYTES: usize = 64 << 10;
const SECURITY_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Marks a response that is the same for everyone, and never changes at its address.
#[derive(Clone)]
pub struct Immutable;

/// Adds the security headers to each of a router's responses.
pub fn with_security_headers(router: Router) -> Router {
    router.layer(middleware::map_response(async |mut response: Response| {
        for (name, value) in SECURITY_HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        if response.extensions().get::<Immutable>().is_some() {
            let for_a_year = HeaderValue::from_static("max-age=31536000, immutable");
            response.headers_mut().insert("cache-control", for_a_year);
        }
        response
    }))
}

/// Lets a page on any origin call these routes. They must ignore cookies.
pub fn with_any_origin<S: Clone + Send + Sync + 'static>(router: Router<S>) -> Router<S> {
    const HEADERS: [(&str, &str); 4] = [
        ("access-control-allow-origin", "*"),
        ("access-control-allow-methods", "GET, POST, DELETE"),
        ("access-control-allow-headers", "authorization, *"),
        ("access-control-expose-headers", "*"),
    ];
    router.layer(middleware::from_fn(async |request: Request, next: Next| {
        if request.method() == Method::OPTIONS {
            return (StatusCode::NO_CONTENT, HEADERS).into_response();
        }
        (HEADERS, next.run(request).await).into_response()
    }))
}
