//! Checks a client's authorization request, and turns a user's consent into a code.

use std::{sync::Arc, time::Duration};

use ac_console_api::{Machine, McpConsent, Redirection, Role};
use ac_console_store::{
    Db, EphemeralToken, Error, McpGrant, NewAuditEntry, Result, Store, after, now,
};
use ac_protocol::{ErrorCode, Id, relay::OAuthToken};
use derive_new::new;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{client::ClientMetadata, issuer, machine_of};
use crate::{
    relay::Forwarder,
    services::auth::{Caller, forbidden},
};

const CODE_LIFETIME: Duration = Duration::from_secs(120);
/// A SHA-256 in base64.
const CHALLENGE_CHARS: usize = 43;

#[derive(new)]
pub struct McpConsents {
    store: Store,
    relay: Arc<Forwarder>,
}

/// A request that has passed its checks.
pub struct AuthorizationRequest {
    pub client: ClientMetadata,
    pub machine: Machine,
    /// Where the browser goes afterwards, with the client's `state` and the console's `iss`.
    pub redirect: Url,
    query: Query,
}

pub enum ConsentError {
    Refused(Error),
    /// The client has made a mistake, which this address would tell it.
    ForClient {
        message: &'static str,
        redirect: Url,
    },
}

/// What an authorization code stands for.
#[derive(Serialize, Deserialize)]
pub(super) struct Authorization {
    pub grant: McpGrant,
    pub client_name: String,
    pub redirect_uri: String,
    pub code_challenge: String,
    pub address: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Query {
    response_type: String,
    client_id: String,
    redirect_uri: String,
    state: Option<String>,
    code_challenge: String,
    code_challenge_method: String,
    resource: String,
}

impl McpConsents {
    /// `base` is the console's URL.
    pub async fn check(
        &self,
        query: &str,
        base: &str,
    ) -> Result<AuthorizationRequest, ConsentError> {
        let invalid = |message| Error::refused(ErrorCode::Invalid, message);
        let query: Query = serde_urlencoded::from_str(query)
            .map_err(|_| invalid("the client's request repeats a field"))?;
        let client = ClientMetadata::find(&query.client_id).await?;
        let unregistered =
            || invalid("the client wants to send you to an address that it has not registered");
        let mut redirect = client.redirect(&query.redirect_uri).ok_or_else(unregistered)?;
        redirect
            .query_pairs_mut()
            .extend_pairs(query.state.iter().map(|it| ("state", it)))
            .append_pair("iss", issuer(base));
        let mistake = |error, message| ConsentError::ForClient {
            message,
            redirect: with(&redirect, "error", error),
        };
        if query.response_type != "code" {
            return Err(mistake(
                "unsupported_response_type",
                "The client has not asked for a code.",
            ));
        } else if query.code_challenge_method != "S256"
            || query.code_challenge.len() != CHALLENGE_CHARS
        {
            return Err(mistake("invalid_request", "The client does not use PKCE with S256."));
        }
        let Some(machine) = machine_of(&query.resource, base) else {
            return Err(mistake(
                "invalid_target",
                "The client has not named the MCP address of one of this console's machines.",
            ));
        };
        let find = move |db: Db| db.needing(Role::Operator).machine(machine.as_str());
        Ok(AuthorizationRequest { client, machine: self.store.read(find).await?, redirect, query })
    }

    /// Asks the machine what its owner lets the console's users authorize.
    pub async fn choices(
        &self,
        caller: &Caller,
        request: &AuthorizationRequest,
    ) -> Result<Vec<OAuthToken>> {
        self.relay.oauth_tokens(&request.machine.id, caller.name.clone()).await
    }

    pub async fn approve(
        &self,
        caller: &Caller,
        consent: McpConsent,
        base: &str,
    ) -> Result<Redirection> {
        if caller.session.is_none() {
            return Err(forbidden("only someone who is signed in can authorize a client".into()));
        }
        let request = self.check(&consent.query, base).await.map_err(Error::from)?;
        let token = chosen(self.choices(caller, &request).await?, &consent.token)?;
        let AuthorizationRequest { client, machine, redirect, query } = request;
        let authorization = Authorization {
            grant: McpGrant {
                client_id: query.client_id,
                machine: machine.id.clone(),
                token: token.id,
            },
            client_name: client.client_name,
            redirect_uri: query.redirect_uri,
            code_challenge: query.code_challenge,
            address: caller.address.map(|it| it.to_string()),
        };
        let (who, issuer) = (caller.name.clone(), caller.token);
        let issue = move |db: Db| {
            let detail = format!("{:.64}: {}", token.name, authorization.client_name);
            db.add_audit_entry(
                NewAuditEntry::new(&who, "session.authorized", &detail).machine(&machine.id),
            )?;
            let expires_at = after(now(), CODE_LIFETIME);
            db.add_ephemeral_token(
                EphemeralToken::AuthorizationCode,
                &issuer,
                &authorization,
                now(),
                expires_at,
            )
        };
        Ok(Redirection {
            redirect: with(&redirect, "code", &self.store.write(issue).await?).into(),
        })
    }
}

impl AuthorizationRequest {
    /// Where the browser goes if the user declines.
    pub fn denial(&self) -> Url {
        with(&self.redirect, "error", "access_denied")
    }
}

impl From<Error> for ConsentError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<ConsentError> for Error {
    fn from(error: ConsentError) -> Self {
        match error {
            ConsentError::Refused(error) => error,
            ConsentError::ForClient { message, .. } => Self::refused(ErrorCode::Invalid, message),
        }
    }
}

fn chosen(tokens: Vec<OAuthToken>, id: &Id) -> Result<OAuthToken> {
    let gone = || {
        Error::refused(
            ErrorCode::Conflict,
            "the machine's owner no longer offers those tools; load this page again",
        )
    };
    tokens.into_iter().find(|it| it.id == *id).ok_or_else(gone)
}

fn with(url: &Url, name: &str, value: &str) -> Url {
    let mut url = url.clone();
    url.query_pairs_mut().append_pair(name, value);
    url
}
