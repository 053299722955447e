//! The console's sign-in: the token, kept in a cookie that scripts cannot read.
//!
//! The cookie holds no state of a master's, so it works on every master, and ends with its token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use duely_proto::v1::WhoAmIResponse;
use serde::Deserialize;

use super::auth::Need;
use super::error::{Problem, Result};
use super::shared::Api;
use super::{body, cookie, json};

const LIFETIME_SECONDS: u32 = 12 * 3600;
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
    let cookie = cookie::set(token.trim(), LIFETIME_SECONDS, is_https(&api, &parts.headers));
    let who =
        WhoAmIResponse { authenticated: true, token: caller.token().cloned(), ..<_>::default() };
    Ok(([(header::SET_COOKIE, cookie)], json::answer(&who)?).into_response())
}

pub(super) async fn sign_out(State(api): State<Arc<Api>>, headers: HeaderMap) -> Response {
    let cookie = cookie::set("", 0, is_https(&api, &headers));
    ([(header::SET_COOKIE, cookie)], axum::Json(serde_json::json!({}))).into_response()
}

fn is_https(api: &Api, headers: &HeaderMap) -> bool {
    // The origin tells of a proxy that ends TLS in front of us.
    let origin = headers.get(header::ORIGIN);
    api.master.me().tls || origin.is_some_and(|at| at.as_bytes().starts_with(b"https:"))
}
