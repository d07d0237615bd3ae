//! Version 2's REST API: its routes and its authentication.
//!
//! Clients rely on the order of the checks, which `docs/legacy-api.md` lists.

mod control;
mod events;
mod verbs;

use std::{collections::HashMap, sync::Arc};

use ac_config::{Bearer, Folders, RestPairing};
use ac_dispatch::AppState;
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault};
use ac_v2_verbs::ClaudeDesktop;
use axum::{
    Extension, Router,
    extract::{Request, State},
    handler::Handler,
    http::{HeaderMap, Method, header},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{MethodFilter, MethodRouter, any},
};
use bytes::Bytes;
use tokio::sync::watch;

use self::verbs::PathParams;
use crate::{
    http::{ListenerKind, body::UnreadBody, headers, response::Rejection},
    link_status::LinkStatus,
};

const HEALTH_PATH: &str = "/v1/health";
const PAIR_PATH: &str = "/v1/pair";
const METRICS_PATH: &str = "/metrics";
const PLUGIN_HEADER: &str = "x-ac-plugin";

struct Rest {
    app: AppState,
    pairing: RestPairing,
    link: watch::Receiver<LinkStatus>,
    desktop: ClaudeDesktop,
}

/// Handlers by path. Unlike axum's default, another method on a path gets 404, and so does HEAD.
#[derive(Default)]
struct Routes(HashMap<String, MethodRouter<Arc<Rest>>>);

/// Builds the router, whose fallback takes every path that is not MCP's.
pub fn router(
    app: AppState,
    folders: &Folders,
    link: watch::Receiver<LinkStatus>,
    desktop: ClaudeDesktop,
) -> Router {
    let mut routes = Routes::default();
    routes.add(Method::GET, HEALTH_PATH, control::health);
    routes.add(Method::GET, METRICS_PATH, control::metrics);
    routes.add(Method::POST, PAIR_PATH, control::pair);
    routes.add(Method::PUT, "/v1/grants", control::replace_grants);
    routes.add(Method::GET, "/v1/jobs/{id}/events", events::follow);
    for verb in app.dispatcher.verbs().all() {
        let Some(route) = &verb.route else { continue };
        let verb = verb.clone();
        let handler = move |State(rest): State<Arc<Rest>>,
                            path: PathParams,
                            headers: HeaderMap,
                            body: UnreadBody| async move {
            let plugin = verbs::authorize(&rest, &verb, &headers).await?;
            verbs::call(&rest, &verb, &plugin, &path, body).await
        };
        routes.add(route.method.clone(), &route.path, handler);
    }

    let rest = Arc::new(Rest { app, pairing: RestPairing::new(folders), link, desktop });
    let mut router = Router::new().fallback(no_such_route);
    for (path, methods) in routes.0 {
        router = router.route(&path, methods);
    }
    router.layer(from_fn_with_state(rest.clone(), authenticate)).with_state(rest)
}

/// Whether a request is served without a token.
pub fn is_public(listener: ListenerKind, request: &Request) -> bool {
    let is_public_route = match (request.method().as_str(), request.uri().path()) {
        ("GET", HEALTH_PATH) | ("POST", PAIR_PATH) => listener != ListenerKind::Mcp,
        ("GET", METRICS_PATH) => listener == ListenerKind::Legacy,
        _ => false,
    };
    is_public_route && !request.headers().contains_key(header::ORIGIN)
}

impl Routes {
    fn add<T: 'static>(&mut self, method: Method, path: &str, handler: impl Handler<T, Arc<Rest>>) {
        let method = MethodFilter::try_from(method).expect("routes have standard methods");
        let methods = self.0.remove(path).unwrap_or_else(|| any(no_such_route).head(no_such_route));
        self.0.insert(path.to_owned(), methods.on(method, handler));
    }
}

/// Checks the token before the route, so that only a paired console learns which routes exist.
async fn authenticate(
    State(rest): State<Arc<Rest>>,
    Extension(listener): Extension<ListenerKind>,
    request: Request,
    next: Next,
) -> Result<Response, Rejection> {
    if listener == ListenerKind::Mcp {
        return Err(Fault::new(ErrorCode::NotFound, "MCP is served at /mcp and /sse").into());
    }
    if request.headers().contains_key(header::ORIGIN) {
        return Err(Fault::new(ErrorCode::Policy, "requests from a browser are refused").into());
    }
    if !is_public(listener, &request) {
        check_token(&rest.pairing, headers::bearer(request.headers()))?;
    }
    Ok(next.run(request).await)
}

fn check_token(pairing: &RestPairing, token: &str) -> Result<(), Fault> {
    match pairing.check(token).map_err(pairing_file_fault)? {
        Bearer::Right => Ok(()),
        Bearer::Wrong => Err(Fault::new(ErrorCode::Unauthorized, "unauthorized")),
        Bearer::NotPaired => Err(Fault::new(ErrorCode::Unauthorized, "not paired")),
    }
}

async fn no_such_route() -> Rejection {
    ac_verb::no_such_verb().into()
}

/// Logs the cause and hides it from the caller, because it names the owner's files.
fn pairing_file_fault(error: impl std::error::Error + 'static) -> Fault {
    tracing::error!("{}", describe(&error));
    Fault::new(ErrorCode::Internal, "the agent cannot use its pairing file; see its log")
}

/// Treats an empty body as an empty JSON object.
fn or_empty_object(body: &Bytes) -> Bytes {
    if body.trim_ascii().is_empty() { "{}".into() } else { body.clone() }
}
