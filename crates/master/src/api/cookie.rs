//! The cookies of the console: its token or session, and those of a sign-in under way.

use axum::http::{HeaderMap, header};
use tonic::Status;

use super::auth::hex;
use super::error::Result;

pub(super) const SESSION: &str = "duely_session";
/// Tells the console why a sign-in failed. Text in its URL could come from anyone.
pub(super) const REFUSAL: &str = "duely_refusal";
/// With a sign-in's state after it, so that each tab has its own.
pub(super) const UNDER_WAY: &str = "duely_sign_in_";
/// Another site's page cannot add a header of its own without our consent, which we never give.
const CSRF_HEADER: &str = "x-duely-csrf";

/// The value of a `Set-Cookie` header. No text and no seconds remove the cookie.
pub(super) fn set(name: &str, text: &str, seconds: u64, https: bool) -> String {
    let (value, secure) = (hex(text.as_bytes()), if https { "; Secure" } else { "" });
    // The way back from the provider begins on another site.
    let site = if name.starts_with(UNDER_WAY) { "Lax" } else { "Strict" };
    format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite={site}{secure}")
}

pub(super) fn get(headers: &HeaderMap, wanted: &str) -> Option<String> {
    let (_, value) = (headers.get_all(header::COOKIE).iter())
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'))
        .filter_map(|pair| str::from_utf8(pair).ok()?.trim().split_once('='))
        .find(|(name, value)| *name == wanted && !value.is_empty())?;
    let bytes = (0..value.len()).step_by(2);
    let bytes = bytes.map(|at| u8::from_str_radix(value.get(at..at + 2)?, 16).ok());
    String::from_utf8(bytes.collect::<Option<_>>()?).ok()
}

/// The secret in the request's cookie, if it has one.
pub(super) fn secret(headers: &HeaderMap) -> Result<Option<String>> {
    let secret = get(headers, SESSION);
    if secret.is_some() && headers.get(CSRF_HEADER).is_none_or(|value| value != "1") {
        return Err(Status::permission_denied(
            "X-Duely-Csrf: a request that is signed in by cookie must send this header, set to 1",
        ));
    }
    Ok(secret)
}
