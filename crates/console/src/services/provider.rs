//! Signs people in through an OpenID Connect provider, by the authorization code flow with PKCE.
//!
//! The console stores nothing of a sign-in that has begun. Its state, nonce and verifier all follow
//! from one secret, which the browser keeps in a cookie.

use std::{
    collections::BTreeSet,
    pin::Pin,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use ac_console_store::{Error, ProviderAccount, Result};
use ac_net::{DialError, HttpRequest, read_body};
use ac_os::{describe, token::TokenHash};
use ac_protocol::ErrorCode;
use openidconnect::{
    self as oidc, AdditionalClaims, AsyncHttpClient, AuthType, AuthorizationCode, ClientId,
    ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet, EndpointSet, IdToken, IssuerUrl,
    Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse, UserInfoClaims,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim,
        CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout};

/// A sign-in's last step makes up to four requests, within the 30 seconds of a page.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(7);
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// Anyone can start a sign-in, which must not make the console flood its provider.
const METADATA_AGE: Duration = Duration::from_secs(10);
const MAX_GROUPS: usize = 1000;

#[derive(Clone)]
pub struct ProviderSettings {
    /// Exactly as the provider writes it.
    pub issuer: String,
    pub client_id: String,
    /// A public client has none.
    pub client_secret: Option<String>,
    /// Those to ask for besides `openid` and `email`.
    pub scopes: Vec<String>,
    /// The claim that lists a person's groups.
    pub groups_claim: String,
}

pub struct Provider {
    settings: ProviderSettings,
    metadata: Mutex<Option<(Instant, CoreProviderMetadata)>>,
}

/// One browser's sign-in that has begun.
pub struct Attempt {
    pub secret: String,
    /// Where the provider sends the browser back.
    pub callback: String,
}

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The claims that the standard does not define, such as groups.
#[derive(Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

struct HttpClient;

impl Attempt {
    pub fn state(&self) -> String {
        self.derive("state")
    }

    fn verifier(&self) -> PkceCodeVerifier {
        PkceCodeVerifier::new(self.derive("verifier"))
    }

    fn derive(&self, purpose: &str) -> String {
        hex::encode(TokenHash::of(&format!("{purpose}:{}", self.secret)).0)
    }
}

impl Provider {
    pub fn new(settings: ProviderSettings) -> Self {
        Self { settings, metadata: Mutex::default() }
    }

    /// The provider's host, by which people know it.
    pub fn name(&self) -> String {
        let url = url::Url::parse(&self.settings.issuer).ok();
        url.as_ref().and_then(url::Url::host_str).unwrap_or_default().into()
    }

    /// The provider's page to which a browser goes to sign in.
    pub async fn sign_in_url(&self, attempt: &Attempt) -> Result<String> {
        let known = self.metadata.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let metadata = match known.filter(|(at, _)| at.elapsed() < METADATA_AGE) {
            Some((_, metadata)) => metadata,
            None => self.discover().await?,
        };
        let (state, nonce) = (CsrfToken::new(attempt.state()), Nonce::new(attempt.derive("nonce")));
        let scopes = self.settings.scopes.iter().map(String::as_str).chain(["email"]);
        let scopes = BTreeSet::from_iter(scopes.filter(|scope| *scope != "openid"));
        let (url, ..) = self
            .client(metadata, attempt)?
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.into_iter().map(|scope| Scope::new(scope.into())))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&attempt.verifier()))
            .url();
        Ok(url.into())
    }

    /// Exchanges the code with which a browser has come back for the account that signed in.
    pub async fn finish(&self, attempt: &Attempt, code: String) -> Result<ProviderAccount> {
        // The keys are read each time, so a new one works at once and a withdrawn one never does.
        let metadata = self.discover().await?;
        let has_user_info = metadata.userinfo_endpoint().is_some();
        let client = self.client(metadata, attempt)?;
        let exchange = client.exchange_code(AuthorizationCode::new(code));
        let exchange = exchange
            .map_err(failed("has no token endpoint"))?
            .set_pkce_verifier(attempt.verifier());
        let tokens = exchange
            .request_async(&HttpClient)
            .await
            .map_err(failed("did not complete the sign-in"))?;
        let id_token = tokens.id_token().map(ToString::to_string).unwrap_or_default();
        let id_token: IdToken<
            OtherClaims,
            CoreGenderClaim,
            CoreJweContentEncryptionAlgorithm,
            CoreJwsSigningAlgorithm,
        > = id_token.parse().map_err(failed("gave no ID token"))?;
        let verified =
            id_token.into_claims(&client.id_token_verifier(), &Nonce::new(attempt.derive("nonce")));
        let verified = verified.map_err(failed("gave an ID token that is not valid"))?;
        let mut sources = vec![serde_json::to_value(&verified)?];
        let is_complete = ["email", "email_verified", &self.settings.groups_claim]
            .iter()
            .all(|name| !sources[0][name].is_null());
        if has_user_info && !is_complete {
            let request =
                client.user_info(tokens.access_token().clone(), Some(verified.subject().clone()));
            let request = request.map_err(failed("has no user info"))?;
            let info: UserInfoClaims<OtherClaims, CoreGenderClaim> = request
                .request_async(&HttpClient)
                .await
                .map_err(failed("did not say who you are"))?;
            sources.push(serde_json::to_value(info)?);
        }
        Ok(ProviderAccount {
            issuer: self.settings.issuer.clone(),
            subject: verified.subject().to_string(),
            address: verified_address(&sources).and_then(|it| managed_address(it, &sources[0]))?,
            groups: groups(&sources, &self.settings.groups_claim),
        })
    }

    async fn discover(&self) -> Result<CoreProviderMetadata> {
        let issuer =
            IssuerUrl::new(self.settings.issuer.clone()).map_err(failed("has no valid URL"))?;
        let metadata = CoreProviderMetadata::discover_async(issuer, &HttpClient).await;
        let metadata = metadata.map_err(failed("cannot be used now"))?;
        *self.metadata.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((Instant::now(), metadata.clone()));
        Ok(metadata)
    }

    fn client(&self, metadata: CoreProviderMetadata, attempt: &Attempt) -> Result<Client> {
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|it| it.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let id = ClientId::new(self.settings.client_id.clone());
        let secret = self.settings.client_secret.clone().map(ClientSecret::new);
        let callback =
            RedirectUrl::new(attempt.callback.clone()).map_err(failed("cannot send you back"))?;
        Ok(CoreClient::from_provider_metadata(metadata, id, secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(callback))
    }
}

impl<'a> AsyncHttpClient<'a> for HttpClient {
    type Error = DialError;
    type Future = Pin<Box<dyn Future<Output = Result<oidc::HttpResponse, DialError>> + Send + 'a>>;

    fn call(&'a self, request: oidc::HttpRequest) -> Self::Future {
        let (head, body) = request.into_parts();
        let exchange = async move {
            let url = head.uri.to_string().parse().map_err(|it| DialError::Url(describe(&it)))?;
            let request =
                HttpRequest { method: head.method, url, headers: head.headers, body: body.into() };
            let (head, body) = request.send().await?.into_parts();
            Ok(oidc::HttpResponse::from_parts(
                head,
                read_body(body, MAX_RESPONSE_BYTES).await?.into(),
            ))
        };
        Box::pin(async {
            timeout(REQUEST_TIMEOUT, exchange)
                .await
                .map_err(|_| DialError::Timeout(REQUEST_TIMEOUT))?
        })
    }
}

/// An address counts only with the word of the same source that it is verified. Microsoft Entra
/// gives that as `xms_edov`.
fn verified_address(sources: &[Value]) -> Result<String> {
    let with_address = || sources.iter().filter_map(|it| Some((it["email"].as_str()?, it)));
    let is_verified =
        |claims: &Value| claims["email_verified"] == true || claims["xms_edov"] == true;
    let message = match (with_address().find(|it| is_verified(it.1)), with_address().next()) {
        (Some((address, _)), _) => return Ok(address.into()),
        (_, Some((address, _))) => format!(
            "the provider has not verified your address {address:.100}; verify it there, and sign in again"
        ),
        _ => "the provider gave no email address for you, and this console knows people by those"
            .into(),
    };
    Err(Error::refused(ErrorCode::NotGranted, message))
}

/// Anyone can make a personal Google account for an address at which they once got mail, and keeps it
/// when they leave. Only an account that its domain manages has the claim `hd`.
fn managed_address(address: String, id_token: &Value) -> Result<String> {
    let is_googles = id_token["iss"].as_str().is_some_and(|it| it.ends_with("accounts.google.com"));
    let is_gmail = ["@gmail.com", "@googlemail.com"].iter().any(|it| address.ends_with(it));
    if !is_googles || is_gmail || id_token["hd"].is_string() {
        return Ok(address);
    }
    let message = format!(
        "{address:.100} is a personal Google account; sign in with the one that your organisation manages"
    );
    Err(Error::refused(ErrorCode::NotGranted, message))
}

/// Some providers give a lone group as text.
fn groups(sources: &[Value], claim: &str) -> BTreeSet<String> {
    let claim =
        sources.iter().map(|it| &it[claim]).find(|it| !it.is_null()).unwrap_or(&Value::Null);
    let listed = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    listed.iter().filter_map(Value::as_str).take(MAX_GROUPS).map(String::from).collect()
}

/// The cause goes to the console's log only, since it can quote what the provider has sent.
fn failed<E: std::error::Error + 'static>(what: &'static str) -> impl FnOnce(E) -> Error {
    move |error| {
        tracing::warn!("the OpenID Connect provider {what}: {:.500}", describe(&error));
        let message = format!(
            "the provider {what}; try again, or ask an owner of this console, whose log has the cause"
        );
        Error::refused(ErrorCode::Failed, message)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_sources_word_does_not_verify_the_others_address() {
        let unverified = json!({ "email": "boss@example.com" });
        let verified = json!({ "email": "ada@example.com", "email_verified": true });
        assert_eq!(verified_address(&[unverified.clone(), verified]).unwrap(), "ada@example.com");
        assert!(verified_address(&[unverified, json!({ "email_verified": true })]).is_err());
    }

    #[test]
    fn a_personal_google_account_does_not_stand_for_a_domains_address() {
        let is_taken = |address: &str, claims| managed_address(address.into(), &claims).is_ok();
        let google = "https://accounts.google.com";
        assert!(!is_taken("bo+x@example.com", json!({ "iss": google })));
        assert!(is_taken("bo@example.com", json!({ "iss": google, "hd": "example.com" })));
        assert!(is_taken("bo@gmail.com", json!({ "iss": google })));
        assert!(is_taken("bo@example.com", json!({ "iss": "https://id.example" })));
    }

    #[test]
    fn groups_are_a_list_or_one_name_in_the_first_source_that_has_them() {
        let names = |sources: &[Value]| Vec::from_iter(groups(sources, "teams"));
        assert_eq!(names(&[json!({}), json!({ "teams": ["b", 1, "a"] })]), ["a", "b"]);
        assert_eq!(names(&[json!({ "teams": "a b" }), json!({ "teams": ["c"] })]), ["a b"]);
        assert!(names(&[json!({ "groups": ["a"] })]).is_empty());
    }
}
