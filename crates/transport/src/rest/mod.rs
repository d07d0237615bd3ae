//! The legacy REST API, on the loopback listener and as the console relays it.

mod control;
mod events;
mod routes;

use ac_config::{Bearer, EXEC_CLAUDE, Folders, RestPairing};
use ac_dispatch::{AppState, Caller, Origin};
use ac_journal::{Principal, Scope};
use ac_net::http::{Body, Response, bearer, number, status_of, text};
use ac_os::describe;
use ac_protocol::{ErrorCode, Fault, Id, frame::Request};
use ac_v2_verbs::ClaudeDesktop;
use ac_verb::{Requirement, invalid};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use hyper::{StatusCode, header, http::request::Parts};
use tokio::sync::watch;

use self::routes::{Target, VerbTarget};
use crate::link_status::LinkStatus;

const PLUGIN_HEADER: &str = "x-ac-plugin";
const REVISION_HEADER: &str = "x-ac-grants-revision";

pub struct Rest {
    app: AppState,
    pairing: RestPairing,
    link: watch::Receiver<LinkStatus>,
    desktop: ClaudeDesktop,
}

/// A request that has passed every check that needs no body.
pub struct Admitted {
    target: Target,
    plugin: Id,
    revision: String,
    token: String,
    last_event_id: Option<u64>,
}

impl Rest {
    pub fn new(
        app: AppState,
        folders: &Folders,
        link: watch::Receiver<LinkStatus>,
        desktop: ClaudeDesktop,
    ) -> Self {
        Self { app, pairing: RestPairing::new(folders), link, desktop }
    }

    /// The legacy agent's checks, in its order.
    pub async fn admit(&self, head: &Parts) -> Result<Admitted, Fault> {
        if head.headers.contains_key(header::ORIGIN) {
            return Err(Fault::new(ErrorCode::Policy, "requests from a browser are refused"));
        }
        let target = routes::find(self.app.dispatcher.verbs(), &head.method, head.uri.path());
        let token = bearer(head).to_owned();
        if !target.as_ref().is_some_and(Target::needs_no_token) {
            self.authenticate(&token)?;
        }
        let target = target.ok_or_else(ac_verb::no_such_verb)?;
        let from_plugin = head.headers.contains_key(PLUGIN_HEADER);
        let (plugin, revision) = match &target {
            Target::Grants if from_plugin => {
                return Err(Fault::new(
                    ErrorCode::NotGranted,
                    "grants are the console's, not a plugin's",
                ));
            }
            Target::Verb(call) | Target::Events(call) => match &call.verb.need {
                Requirement::Console if from_plugin => {
                    return Err(ac_dispatch::not_for_plugins(&call.verb));
                }
                Requirement::Console | Requirement::Owner => (Id::console_plugin(), String::new()),
                need => self.check_plugin(head, need).await?,
            },
            Target::Health | Target::Pair | Target::Grants => (Id::console_plugin(), String::new()),
        };
        Ok(Admitted {
            target,
            plugin,
            revision,
            token,
            last_event_id: number(head, "last-event-id"),
        })
    }

    pub async fn answer(&self, admitted: Admitted, body: Bytes) -> Result<Response, Fault> {
        let body = if body.trim_ascii().is_empty() { "{}".into() } else { body };
        match &admitted.target {
            Target::Health => self.health().await,
            Target::Pair => self.pair(&body).await,
            Target::Grants => self.replace_grants(&body).await,
            Target::Verb(call) => self.call(&admitted, call, body).await,
            Target::Events(call) => {
                let found = self.call(&admitted, call, body).await?;
                let Some(id) = call.field("id").filter(|_| found.status == StatusCode::OK) else {
                    return Ok(found);
                };
                let job = self.app.jobs.get(Scope::of(&Principal::rest()), id).await?;
                Ok(events::stream(job, admitted.last_event_id, self.may_still_follow(&admitted)))
            }
        }
    }

    /// Whether a caller may still follow jobs. A stream can outlast its token and its grant.
    fn may_still_follow(
        &self,
        admitted: &Admitted,
    ) -> impl Fn() -> BoxFuture<'static, bool> + use<> {
        let (app, pairing) = (self.app.clone(), self.pairing.clone());
        let (token, plugin) = (admitted.token.clone(), admitted.plugin.clone());
        move || {
            let is_allowed = matches!(pairing.check(&token), Ok(Bearer::Right))
                && app.config.current().policy.check(EXEC_CLAUDE).is_ok();
            let (dispatcher, plugin) = (app.dispatcher.clone(), plugin.clone());
            Box::pin(async move {
                let held = dispatcher.grants(&Principal::rest()).await.ok().flatten();
                is_allowed && held.is_some_and(|held| held.grants.allows(&plugin, EXEC_CLAUDE))
            })
        }
    }

    fn authenticate(&self, token: &str) -> Result<(), Fault> {
        let refusal = match self.pairing.check(token).map_err(internal)? {
            Bearer::Right => return Ok(()),
            Bearer::Wrong => "unauthorized",
            Bearer::NotPaired => "not paired",
        };
        Err(Fault::new(ErrorCode::Unauthorized, refusal))
    }

    /// Gives the plugin and the revision of its grants.
    async fn check_plugin(&self, head: &Parts, need: &Requirement) -> Result<(Id, String), Fault> {
        let plugin = head.headers.get(PLUGIN_HEADER).filter(|value| !value.is_empty());
        let plugin = plugin.ok_or_else(|| invalid("missing X-AC-Plugin"))?;
        let plugin = plugin.to_str().ok().and_then(|name| name.parse().ok());
        let plugin = plugin.ok_or_else(|| invalid("invalid X-AC-Plugin"))?;
        let revision =
            text(head, REVISION_HEADER).ok_or_else(|| invalid("missing X-AC-Grants-Revision"))?;
        // The only jobs at this door are Claude's, so seeing them takes that capability.
        let capability = need.capabilities().first().map_or(EXEC_CLAUDE, String::as_str);
        self.app.dispatcher.check(&self.caller(), &plugin, revision, capability).await?;
        Ok((plugin, revision.to_owned()))
    }

    async fn call(
        &self,
        admitted: &Admitted,
        call: &VerbTarget,
        body: Bytes,
    ) -> Result<Response, Fault> {
        let request = Request::new(
            Id::from_random(ac_os::random()),
            admitted.plugin.clone(),
            &call.verb.name,
            call.input(body)?.into(),
            ac_os::now(),
            self.app.journal.id().clone(),
            admitted.revision.clone(),
        );
        let answer = self.app.dispatcher.call(&self.caller(), request).await.answer;
        let status = answer.code.as_ref().map_or(call.verb.status(), status_of);
        Ok(Response::json(status, answer.body))
    }

    fn caller(&self) -> Caller {
        Caller {
            pairing: Principal::rest(),
            machine_name: self.app.config.current().machine_name(),
            origin: Origin::Http,
        }
    }
}

impl Admitted {
    pub fn max_body(&self) -> usize {
        self.target.max_body()
    }

    pub fn needs_no_token(&self) -> bool {
        self.target.needs_no_token()
    }
}

fn internal(error: impl std::error::Error + 'static) -> Fault {
    // The caller may be a stranger, and the cause names the owner's files.
    tracing::error!("{}", describe(&error));
    Fault::new(ErrorCode::Internal, "the agent cannot use its pairing file; see its log")
}
