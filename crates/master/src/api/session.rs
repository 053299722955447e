//! The console's sign-in: a token's or a session's secret, kept in a cookie that scripts cannot read.
//!
//! The cookie holds no state of a master's, so it works on every master, and ends with its token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use duely_proto::v1::{Everything, WhoAmIResponse};
use serde::Deserialize;
use serde_json::json;
use tonic::Code;

use super::auth::Need;
use super::call::Call;
use super::error::{Problem, Result};
use super::shared::Api;
use super::{body, cookie, json, people};

const LIFETIME_SECONDS: u64 = 12 * 3600;
const BODY_BYTES: usize = 4096;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignIn {
    token: String,
}

pub(super) async fn sign_in(
    State(api): State<Arc<Api>>,
    request: Request,
) -> Result<Response, Problem> {
    let (parts, body) = request.into_parts();
    let body = body::json(&api.large, &parts.headers, body, BODY_BYTES).await?;
    let SignIn { token } = json::parse(&body.bytes)?;
    if !api.access.tokens {
        return Ok(json::answer(&WhoAmIResponse::default())?);
    }
    let caller = api.holder(token.trim()).await?;
    caller.require(Need::Viewer)?;
    let https = is_https(&api, &parts.headers);
    let cookie = cookie::set(cookie::SESSION, token.trim(), LIFETIME_SECONDS, https);
    let (token, session) = (caller.token().cloned(), caller.session().cloned());
    let who = WhoAmIResponse { authenticated: true, token, session, ..<_>::default() };
    Ok(([(header::SET_COOKIE, cookie)], json::answer(&who)?).into_response())
}

/// What the sign-in page shows: whether there is a provider, and why this browser is signed out.
pub(super) async fn describe(State(api): State<Arc<Api>>, headers: HeaderMap) -> Response {
    let mut refusal = cookie::get(&headers, cookie::REFUSAL);
    let forget = refusal.as_ref().map(|_| {
        [(header::SET_COOKIE, cookie::set(cookie::REFUSAL, "", 0, is_https(&api, &headers)))]
    });
    if let (None, Some(secret)) = (&refusal, cookie::get(&headers, cookie::SESSION)) {
        refusal = api.holder(&secret).await.err().map(|status| status.message().into());
    }
    let answer = json!({ "provider": api.provider.is_some(), "refusal": refusal });
    (forget, axum::Json(answer)).into_response()
}

pub(super) async fn sign_out(
    State(api): State<Arc<Api>>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let end = async |secret: String| {
        let caller = api.holder(&secret).await?;
        if caller.session().is_some() {
            people::SignOut.call(&Call::on_behalf(api.clone(), caller), Everything {}).await?;
        }
        Result::<()>::Ok(())
    };
    if let Some(secret) = cookie::get(&headers, cookie::SESSION)
        && let Err(status) = end(secret).await
        && status.code() != Code::Unauthenticated
    {
        return Err(status.into());
    }
    let cookie = cookie::set(cookie::SESSION, "", 0, is_https(&api, &headers));
    Ok(([(header::SET_COOKIE, cookie)], axum::Json(json!({}))).into_response())
}

fn is_https(api: &Api, headers: &HeaderMap) -> bool {
    // The origin tells of a proxy that ends TLS in front of us.
    let origin = headers.get(header::ORIGIN);
    api.master.me().tls || origin.is_some_and(|at| at.as_bytes().starts_with(b"https:"))
}
