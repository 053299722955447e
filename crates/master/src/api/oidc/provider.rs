//! The calls to the identity provider: the authorization code flow, with PKCE.
//!
//! A sign-in's state and nonce both follow from its PKCE verifier, which only whoever began it
//! holds. So masters keep nothing, and any one can finish what another began.

use std::error::Error;
use std::io;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use duely_backend::{Problem, ProblemKind, Problems};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreErrorResponseType,
    CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm,
    CoreProviderMetadata, CoreTokenResponse,
};
use openidconnect::{
    AdditionalClaims, AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl,
    Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    RequestTokenError, Scope, TokenResponse, UserInfoClaims,
};
use reqwest::{Certificate, Url, redirect};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::args::OidcArgs;
use super::person::{self, Person};
use crate::api::auth::{hash, hex};

const TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 1 << 20;
/// How often the provider is checked while it answers, and while it does not.
const CHECK_EVERY: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(3));
/// Anyone can begin a sign-in, so those of this long share one look at the provider.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// Anyone can offer a code, too.
const CODES_AT_ONCE: usize = 32;
const SUBJECT: &str = "--oidc-issuer";

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type FullIdToken =
    IdToken<Rest, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;

/// The claims that the standard does not name.
#[derive(Debug, Serialize, Deserialize)]
struct Rest {
    #[serde(flatten)]
    claims: Map<String, Value>,
}

impl AdditionalClaims for Rest {}

pub(in crate::api) struct Provider {
    args: OidcArgs,
    issuer: IssuerUrl,
    callback: RedirectUrl,
    /// The last look at its settings and keys, and when that ended.
    seen: Mutex<Option<(Instant, Result<CoreProviderMetadata, String>)>>,
    codes: Semaphore,
    problems: Problems,
}

pub(in crate::api) fn state_of(verifier: &str) -> String {
    hex(&hash(&format!("state {verifier}"))[..16])
}

fn nonce_of(verifier: &str) -> Nonce {
    Nonce::new(hex(&hash(&format!("nonce {verifier}"))[..16]))
}

fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    Vec::from_iter(chain.map(ToString::to_string)).join(": ")
}

fn is_private(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback());
    url.scheme() == "https" || url.scheme() == "http" && (is_loopback || host == "localhost")
}

/// Built anew for each use, so that it has the authorities' file as it is now.
fn http_client(args: &OidcArgs) -> anyhow::Result<reqwest::Client> {
    let builder = || reqwest::Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none());
    let Some(path) = &args.oidc_ca else {
        // A machine with no authorities can still reach a provider on loopback.
        return Ok(builder().build().or_else(|_| builder().tls_certs_only([]).build())?);
    };
    let flag = || format!("--oidc-ca {}", path.display());
    let pem = std::fs::read(path).with_context(flag)?;
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    let found = Certificate::from_pem_bundle(pem).unwrap_or_default();
    ensure!(!found.is_empty(), "{}: it holds no PEM certificate", flag());
    builder().tls_certs_only(found).build().with_context(flag)
}

fn client_secret(args: &OidcArgs) -> anyhow::Result<Option<ClientSecret>> {
    let Some(path) = &args.oidc_client_secret_file else { return Ok(None) };
    let flag = || format!("--oidc-client-secret-file {}", path.display());
    let secret = duely_service::read_secret(path).with_context(flag)?;
    ensure!(!secret.is_empty(), "{}: it is empty", flag());
    Ok(Some(ClientSecret::new(secret)))
}

async fn send(http: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let request = reqwest::Request::try_from(request).map_err(io::Error::other)?;
    let url = request.url().clone();
    if !is_private(&url) {
        return Err(io::Error::other(format!("{url} does not use HTTPS")));
    }
    let failed = |cause: reqwest::Error| io::Error::other(causes(&cause));
    let mut answer = http.execute(request).await.map_err(failed)?;
    let mut response = HttpResponse::default();
    (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
    while let Some(chunk) = answer.chunk().await.map_err(failed)? {
        response.body_mut().extend(chunk);
        if response.body().len() > ANSWER_BYTES {
            return Err(io::Error::other(format!("the answer of {url} is larger than 1 MiB")));
        }
    }
    Ok(response)
}

impl Provider {
    /// Checks the flags and their files, and makes no request. `None` if no provider is named.
    pub fn new(
        args: &OidcArgs,
        callback: &str,
        problems: Problems,
    ) -> anyhow::Result<Option<Self>> {
        let Some(text) = &args.oidc_issuer else { return Ok(None) };
        let issuer = IssuerUrl::new(text.trim().into())
            .map_err(|cause| anyhow!("--oidc-issuer {text}: expected a URL: {cause}"))?;
        ensure!(is_private(issuer.url()), "--oidc-issuer {text}: it must use https, or loopback");
        duely_service::install_crypto();
        http_client(args)?;
        client_secret(args)?;
        let callback = RedirectUrl::new(callback.into()).context("--public-url")?;
        let (seen, codes) = (Mutex::default(), Semaphore::new(CODES_AT_ONCE));
        Ok(Some(Provider { args: args.clone(), issuer, callback, seen, codes, problems }))
    }

    /// Keeps the status true while nobody signs in.
    pub async fn keep_checking(&self) {
        loop {
            let answers = self.client(Instant::now()).await.is_ok();
            sleep(if answers { CHECK_EVERY.0 } else { CHECK_EVERY.1 }).await;
        }
    }

    fn trouble(&self, cause: impl std::fmt::Display) -> String {
        format!("the identity provider at {} cannot be used: {cause}", self.issuer.as_str())
    }

    fn unusable(&self, cause: impl std::fmt::Display) -> Status {
        Status::failed_precondition(self.trouble(cause))
    }

    async fn discover(&self) -> anyhow::Result<CoreProviderMetadata> {
        let http = http_client(&self.args)?;
        let send = |request| send(http.clone(), request);
        Ok(CoreProviderMetadata::discover_async(self.issuer.clone(), &send).await?)
    }

    /// With the provider's settings and keys as they were at `since`, or later.
    async fn client(&self, since: Instant) -> Result<Client, Status> {
        let mut seen = self.seen.lock().await;
        let found = match &*seen {
            Some((at, found)) if *at > since => found.clone(),
            _ => {
                let found = self.discover().await.map_err(|cause| format!("{cause:#}"));
                seen.insert((Instant::now(), found)).1.clone()
            }
        };
        let secret = client_secret(&self.args).map_err(|cause| format!("{cause:#}"));
        let (metadata, secret) = found.and_then(|it| Ok((it, secret?))).map_err(|cause| {
            let message = format!("nobody can sign in, since {}", self.trouble(&cause));
            let problem = Problem::warning(ProblemKind::IdentityProvider, SUBJECT, message);
            self.problems.report_until_resolved(problem);
            self.unusable(cause)
        })?;
        self.problems.resolve(ProblemKind::IdentityProvider, SUBJECT);
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic =
            methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let id = ClientId::new(self.args.oidc_client_id.clone().unwrap_or_default());
        Ok(CoreClient::from_provider_metadata(metadata, id, secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(self.callback.clone()))
    }

    async fn recent_client(&self) -> Result<Client, Status> {
        self.client(Instant::now().checked_sub(FRESH_FOR).unwrap_or_else(Instant::now)).await
    }

    /// Gives the URL to send a browser to, the state that comes back, and the verifier.
    pub async fn begin(&self, state_prefix: &str) -> Result<[String; 3], Status> {
        let client = self.recent_client().await?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let verifier = verifier.into_secret();
        let state = CsrfToken::new(format!("{state_prefix}{}", state_of(&verifier)));
        let nonce = nonce_of(&verifier);
        let scopes = self.args.oidc_scopes.iter().flat_map(|it| it.split_whitespace());
        let (url, state, _) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, || state, || nonce)
            .add_scopes(scopes.filter(|it| *it != "openid").map(|it| Scope::new(it.into())))
            .set_pkce_challenge(challenge)
            .url();
        Ok([url.into(), state.into_secret(), verifier])
    }

    /// Trades a code for the person whom it was given to.
    pub async fn finish(&self, code: String, verifier: String) -> Result<Person, Status> {
        let _permit = (self.codes.try_acquire())
            .map_err(|_| Status::resource_exhausted("too many people sign in at once"))?;
        let client = self.recent_client().await?;
        let http = http_client(&self.args).map_err(|cause| self.unusable(format!("{cause:#}")))?;
        let (send, nonce) = (|request| send(http.clone(), request), nonce_of(&verifier));
        let exchange = client.exchange_code(AuthorizationCode::new(code));
        let exchange = exchange.map_err(|cause| self.unusable(cause))?;
        let exchange = exchange.set_pkce_verifier(PkceCodeVerifier::new(verifier));
        let tokens = exchange.request_async(&send).await.map_err(|error| match error {
            RequestTokenError::ServerResponse(it) => match it.error() {
                CoreErrorResponseType::InvalidGrant => Status::unauthenticated(
                    "the provider refused the code, which is wrong, old or used: sign in again",
                ),
                _ => self.unusable(format!("it refused this cluster's client: {it}")),
            },
            other => self.unusable(causes(&other)),
        })?;
        // Its keys may have changed a moment ago.
        let client = self.client(Instant::now()).await?;
        self.person(&client, &http, &tokens, &nonce).await
    }

    async fn person(
        &self,
        client: &Client,
        http: &reqwest::Client,
        tokens: &CoreTokenResponse,
        nonce: &Nonce,
    ) -> Result<Person, Status> {
        let token = tokens.id_token().ok_or_else(|| self.unusable("it sent no ID token"))?;
        let token: FullIdToken = token.to_string().parse().map_err(|cause| self.unusable(cause))?;
        let claims = token.claims(&client.id_token_verifier(), nonce).map_err(|cause| {
            let cause = causes(&cause);
            Status::unauthenticated(format!("the provider's ID token is not valid: {cause}"))
        })?;
        let (mut sources, subject) = (vec![json!(claims)], Some(claims.subject().clone()));
        if !person::has_all(&self.args, &sources[0])
            && let Ok(request) = client.user_info(tokens.access_token().clone(), subject)
        {
            let send = |request| send(http.clone(), request);
            let info: UserInfoClaims<Rest, CoreGenderClaim> = (request.request_async(&send).await)
                .map_err(|cause| self.unusable(format!("user info: {}", causes(&cause))))?;
            sources.push(json!(info));
        }
        person::read(&self.args, &sources, self.issuer.url().host_str().unwrap_or_default())
    }
}
