//! A browser's way to the identity provider and back, for the console and for `duely login`.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use duely_proto::v1::FinishSignInRequest;
use reqwest::Url;
use tonic::Status;

use super::auth::Caller;
use super::call::Call;
use super::error::{Problem, Result};
use super::oidc::state_of;
use super::shared::Api;
use super::{cookie, people};

/// How long a person may spend at the provider.
const UNDER_WAY_SECONDS: u64 = 15 * 60;
const REFUSAL_SECONDS: u64 = 60;
/// The cookie outlasts its session, so that the console can be told that it has expired.
const OUTLASTS_SECONDS: u64 = 7 * 86_400;
/// Of a place in the console or a refusal. Either must fit into a cookie.
const TEXT_BYTES: usize = 1_000;

type Fields = Query<HashMap<String, String>>;

/// The console's address. Without a provider there need be none.
fn console(api: &Api) -> Result<Url> {
    people::provider(api)?;
    let url = api.master.settings().api.url_of("/");
    url.parse().map_err(|_| Status::internal("--public-url is not a URL"))
}

/// Back to this place in the console, with a session or else with the reason.
fn back(mut console: Url, place: &str, outcome: Result<(String, u64)>) -> Response {
    let https = console.scheme() == "https";
    console.set_fragment(Some(place).filter(|place| !place.is_empty()));
    let cookie = match outcome {
        Ok((secret, seconds)) => cookie::set(cookie::SESSION, &secret, seconds, https),
        Err(status) => {
            let (text, end) = (status.message(), status.message().floor_char_boundary(TEXT_BYTES));
            let more = if end < text.len() { " ..." } else { "" };
            cookie::set(cookie::REFUSAL, &format!("{}{more}", &text[..end]), REFUSAL_SECONDS, https)
        }
    };
    (AppendHeaders([(header::SET_COOKIE, cookie)]), Redirect::to(console.as_str())).into_response()
}

/// `to` is the place in the console to come back to.
pub(super) async fn begin(
    State(api): State<Arc<Api>>,
    Query(fields): Fields,
    request: Request,
) -> Result<Response, Problem> {
    let console = console(&api)?;
    let place = fields.get("to").filter(|to| to.len() <= TEXT_BYTES).map_or("", String::as_str);
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = request.uri().authority().map(|it| it.as_str()).or(host);
    if host != Some(console.authority()) && !fields.contains_key("moved") {
        // The cookie must be set for the name that the provider sends the browser back to.
        let mut url = console.join("v1/login").unwrap_or(console);
        url.query_pairs_mut().append_pair("to", place).append_pair("moved", "1");
        return Ok(Redirect::to(url.as_str()).into_response());
    }
    let [url, state, verifier] = match people::provider(&api)?.begin("").await {
        Ok(begun) => begun,
        Err(status) => return Ok(back(console, place, Err(status))),
    };
    let (name, text) = (format!("{}{state}", cookie::UNDER_WAY), format!("{verifier} {place}"));
    let cookie = cookie::set(&name, &text, UNDER_WAY_SECONDS, console.scheme() == "https");
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&url)).into_response())
}

pub(super) async fn callback(
    State(api): State<Arc<Api>>,
    Query(fields): Fields,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let console = console(&api)?;
    let state = fields.get("state").map_or("", String::as_str);
    if let Some(url) = loopback(state, &fields) {
        return Ok(Redirect::to(url.as_str()).into_response());
    }
    let name = format!("{}{state}", cookie::UNDER_WAY);
    let kept = cookie::get(&headers, &name).unwrap_or_default();
    let Some((verifier, place)) = kept.split_once(' ').filter(|it| state_of(it.0) == state) else {
        let message = "this sign-in took too long, or did not begin in this browser: try again";
        return Ok(back(console, "", Err(Status::unauthenticated(message))));
    };
    let forget = cookie::set(&name, "", 0, console.scheme() == "https");
    let response = back(console, place, finish(&api, verifier, &fields).await);
    Ok((AppendHeaders([(header::SET_COOKIE, forget)]), response).into_response())
}

/// Where `duely login` listens, if the sign-in is one of its. The code is of no use without the
/// verifier, which the command has kept.
fn loopback(state: &str, fields: &HashMap<String, String>) -> Option<Url> {
    let port: u16 =
        state.split_once('.')?.0.parse().ok().filter(|it| *it >= people::LOWEST_PORT)?;
    let passed = ["state", "code", "error", "error_description"];
    let passed = passed.into_iter().filter_map(|name| Some((name, fields.get(name)?)));
    Url::parse_with_params(&format!("http://127.0.0.1:{port}/"), passed).ok()
}

/// Gives the session's secret, and the seconds for which to keep it.
async fn finish(
    api: &Arc<Api>,
    verifier: &str,
    fields: &HashMap<String, String>,
) -> Result<(String, u64)> {
    let Some(code) = fields.get("code").cloned() else {
        let said = ["error", "error_description"].into_iter().filter_map(|it| fields.get(it));
        let said = Vec::from_iter(said.cloned()).join(": ");
        return Err(Status::unauthenticated(format!("the identity provider refused: {said}")));
    };
    let call = Call::on_behalf(api.clone(), Caller::unauthenticated());
    let request = FinishSignInRequest { code, verifier: verifier.into() };
    let secret = people::FinishSignIn.call(&call, request).await?.secret;
    Ok((secret, api.master.settings().api.oidc.session_lifetime.as_secs() + OUTLASTS_SECONDS))
}
