//! The console's sign-in: the token, kept in a cookie that scripts cannot read.
//!
//! The cookie holds no state of a master's, so it works on every master, and ends with its token.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use duely_proto::v1::WhoAmIResponse;
use serde::Deserialize;
use tonic::Status;

use super::auth::{Need, hex};
use super::error::{Problem, Result};
use super::{Api, body, json};

const COOKIE: &str = "duely_session";
/// Another site's page cannot add a header of its own without our consent, which we never give.
const CSRF_HEADER: &str = "x-duely-csrf";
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
    let body = body::json(&api, &parts.headers, body, BODY_BYTES).await?;
    let SignIn { token } = json::parse(&body.bytes)?;
    if !api.access.tokens {
        return Ok(json::answer(&WhoAmIResponse::default())?);
    }
    let caller = api.holder(token.trim()).await?;
    caller.require(Need::Viewer)?;
    let cookie = cookie(&api, &parts.headers, &hex(token.trim().as_bytes()), LIFETIME_SECONDS);
    let who =
        WhoAmIResponse { authenticated: true, token: caller.token().cloned(), ..<_>::default() };
    Ok(([(header::SET_COOKIE, cookie)], json::answer(&who)?).into_response())
}

pub(super) async fn sign_out(State(api): State<Arc<Api>>, headers: HeaderMap) -> Response {
    let cookie = cookie(&api, &headers, "", 0);
    ([(header::SET_COOKIE, cookie)], axum::Json(serde_json::json!({}))).into_response()
}

fn cookie(api: &Api, headers: &HeaderMap, value: &str, seconds: u32) -> String {
    // The origin tells of a proxy that ends TLS in front of us.
    let https = headers.get(header::ORIGIN).is_some_and(|at| at.as_bytes().starts_with(b"https:"));
    let secure = if https || api.master.me().tls { "; Secure" } else { "" };
    format!("{COOKIE}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
}

/// The secret in the request's cookie, if it has one.
pub(super) fn secret(headers: &HeaderMap) -> Result<Option<String>> {
    let value = (headers.get_all(header::COOKIE).iter())
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
        .find(|(name, value)| *name == COOKIE && !value.is_empty());
    let Some((_, value)) = value else { return Ok(None) };
    if headers.get(CSRF_HEADER).is_none_or(|value| value != "1") {
        return Err(Status::permission_denied(
            "X-Duely-Csrf: a request that is signed in by cookie must send this header, set to 1",
        ));
    }
    let bytes = (0..value.len()).step_by(2);
    let bytes = bytes.map(|at| u8::from_str_radix(value.get(at..at + 2)?, 16).ok());
    Ok(bytes.collect::<Option<_>>().and_then(|bytes| String::from_utf8(bytes).ok()))
}
