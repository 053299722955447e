//! The cookie in which the console keeps a token.

use axum::http::{HeaderMap, header};
use tonic::Status;

use super::auth::hex;
use super::error::Result;

const COOKIE: &str = "duely_session";
/// Another site's page cannot add a header of its own without our consent, which we never give.
const CSRF_HEADER: &str = "x-duely-csrf";

/// The value of a `Set-Cookie` header. An empty secret and no seconds remove the cookie.
pub(super) fn set(secret: &str, seconds: u32, https: bool) -> String {
    let (value, secure) = (hex(secret.as_bytes()), if https { "; Secure" } else { "" });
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
