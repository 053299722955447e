//! The two ways of signing a call: GitHub's, and that of Standard Webhooks. Both use HMAC-SHA256.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use duely_proto::time::SECOND;
use duely_proto::v1::{CallWebhookRequest, WebhookScheme};
use ring::hmac;
use subtle::ConstantTimeEq;

use crate::api::auth::hex;

const CONTENT_TYPE: &str = "content-type";
const GITHUB_SIGNATURE: &str = "x-hub-signature-256";
const GITHUB_DELIVERY: &str = "x-github-delivery";
const GITHUB_EVENT: &str = "x-github-event";
const ID: &str = "webhook-id";
const TIMESTAMP: &str = "webhook-timestamp";
const SIGNATURES: &str = "webhook-signature";

/// The headers that either scheme reads.
pub(in crate::api) const HEADERS: [&str; 7] =
    [CONTENT_TYPE, GITHUB_SIGNATURE, GITHUB_DELIVERY, GITHUB_EVENT, ID, TIMESTAMP, SIGNATURES];

/// How far a call's timestamp may be from the leader's clock, either way, in seconds.
const TOLERANCE: u64 = 300;

/// A call whose signature is right.
#[derive(Debug, PartialEq)]
pub(super) enum Delivery {
    /// GitHub's test of a new webhook.
    Ping,
    Event {
        id: String,
        data: Vec<u8>,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Refused {
    #[error("the signature is missing or wrong")]
    Signature,
    /// Only a call whose signature is right hears this.
    #[error("{}: it must be within {} s of the time, in Unix seconds", TIMESTAMP, TOLERANCE)]
    Timestamp,
}

fn header<'a>(request: &'a CallWebhookRequest, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.trim())
}

/// Whether taking the call twice is as taking it once. Only GitHub's scheme can do without an id.
pub(super) fn has_id(request: &CallWebhookRequest) -> bool {
    let has = |name| !header(request, name).is_empty();
    !has(GITHUB_SIGNATURE) || has(GITHUB_DELIVERY)
}

pub(super) fn check(
    scheme: WebhookScheme,
    keys: &[Vec<u8>],
    request: CallWebhookRequest,
    now_us: i64,
) -> Result<Delivery, Refused> {
    match scheme {
        WebhookScheme::Github => github(keys, request),
        WebhookScheme::Standard => standard(keys, request, now_us),
        WebhookScheme::Unspecified => Err(Refused::Signature),
    }
}

fn sign(key: &[u8], parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

/// It takes as long wherever the two differ.
fn is_same(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}

fn github(keys: &[Vec<u8>], request: CallWebhookRequest) -> Result<Delivery, Refused> {
    let given = header(&request, GITHUB_SIGNATURE).to_ascii_lowercase();
    let given = given.strip_prefix("sha256=").ok_or(Refused::Signature)?;
    let body = request.body.as_slice();
    if !keys.iter().any(|key| is_same(&hex(sign(key, &[body]).as_ref()), given)) {
        return Err(Refused::Signature);
    } else if header(&request, GITHUB_EVENT) == "ping" {
        return Ok(Delivery::Ping);
    }
    let kind = header(&request, CONTENT_TYPE).split(';').next().unwrap_or_default();
    let is_form = kind.trim().eq_ignore_ascii_case("application/x-www-form-urlencoded");
    let payload = if is_form { payload_of(body) } else { None };
    let id = header(&request, GITHUB_DELIVERY).to_owned();
    Ok(Delivery::Event { id, data: payload.unwrap_or(request.body) })
}

/// The field `payload` of a form that begins with it. Unless told, curl calls any body a form.
fn payload_of(form: &[u8]) -> Option<Vec<u8>> {
    let value = form.strip_prefix(b"payload=")?.iter().take_while(|byte| **byte != b'&');
    let value = Vec::from_iter(value.map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    Some(percent_encoding::percent_decode(&value).collect::<Vec<u8>>())
}

fn standard(
    keys: &[Vec<u8>],
    request: CallWebhookRequest,
    now_us: i64,
) -> Result<Delivery, Refused> {
    let (id, timestamp) = (header(&request, ID), header(&request, TIMESTAMP));
    let start = format!("{id}.{timestamp}.");
    let is_signed_with = |key: &Vec<u8>| {
        let expected = STANDARD.encode(sign(key, &[start.as_bytes(), request.body.as_slice()]));
        // A sender that changes its secret gives a signature with each, and perhaps of other kinds.
        let given = header(&request, SIGNATURES).split_ascii_whitespace();
        given.filter_map(|it| it.strip_prefix("v1,")).any(|it| is_same(&expected, it))
    };
    if id.is_empty() || !keys.iter().any(is_signed_with) {
        return Err(Refused::Signature);
    }
    if !timestamp.parse::<i64>().is_ok_and(|sent| sent.abs_diff(now_us / SECOND) <= TOLERANCE) {
        return Err(Refused::Timestamp);
    }
    let id = id.to_owned();
    Ok(Delivery::Event { id, data: request.body })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(headers: &[(&str, &str)], body: &str) -> CallWebhookRequest {
        let headers = headers.iter().map(|(name, it)| (name.to_string(), it.to_string())).collect();
        CallWebhookRequest { headers, body: body.into(), ..CallWebhookRequest::default() }
    }

    fn event(id: &str, data: &str) -> Result<Delivery, Refused> {
        Ok(Delivery::Event { id: id.into(), data: data.into() })
    }

    /// The secret, the body and the signature are the test values of GitHub's documentation.
    #[test]
    fn githubs_own_example_passes_and_nothing_near_it_does() {
        const SIGNATURE: &str =
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
        let keys = [b"another".to_vec(), b"It's a Secret to Everybody".to_vec()];
        let send = |signature: &str, kind: &str, body: &str| {
            let headers =
                [(GITHUB_SIGNATURE, signature), (GITHUB_DELIVERY, "d"), (GITHUB_EVENT, kind)];
            github(&keys, call(&headers, body))
        };
        assert_eq!(send(SIGNATURE, "push", "Hello, World!"), event("d", "Hello, World!"));
        assert_eq!(send(SIGNATURE, "ping", "Hello, World!"), Ok(Delivery::Ping));
        assert_eq!(send(SIGNATURE, "ping", "Hello, World?"), Err(Refused::Signature));
        for wrong in ["", "sha256=", &SIGNATURE[7..], &SIGNATURE[..70]] {
            assert_eq!(send(wrong, "push", "Hello, World!"), Err(Refused::Signature), "{wrong}");
        }
    }

    #[test]
    fn a_form_is_signed_as_it_was_sent_and_gives_its_payload() {
        let keys = [b"secret".to_vec()];
        for (body, data) in [
            ("payload=%7B%22a%22%3A+%22%C3%A9%2B%26%22%7D", r#"{"a": "é+&"}"#),
            (r#"{"a": "1+1&payload=2"}"#, r#"{"a": "1+1&payload=2"}"#),
        ] {
            let signature = format!("sha256={}", hex(sign(&keys[0], &[body.as_bytes()]).as_ref()));
            let form = (CONTENT_TYPE, "application/x-www-form-urlencoded; charset=utf-8");
            let request = call(&[(GITHUB_SIGNATURE, signature.as_str()), form], body);
            assert!(!has_id(&request));
            assert_eq!(github(&keys, request), event("", data));
        }
    }

    /// These are the test values that the libraries of Standard Webhooks share.
    #[test]
    fn the_standard_example_passes_among_other_signatures_and_within_its_time() {
        const MESSAGE: &str = "msg_p5jXN8AQM9LWM0D4loKWxJek";
        const BODY: &str = r#"{"test": 2432232314}"#;
        const SIGNATURE: &str = "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
        let keys = [STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap()];
        let send = |id: &str, signatures: &str, later: i64| {
            let headers = [(ID, id), (TIMESTAMP, "1614265330"), (SIGNATURES, signatures)];
            standard(&keys, call(&headers, BODY), (1_614_265_330 + later) * SECOND)
        };
        for later in [-300, 0, 300] {
            let several = format!("v1a,AAAA v1,AAAA {SIGNATURE}");
            assert_eq!(send(MESSAGE, &several, later), event(MESSAGE, BODY));
        }
        for later in [-301, 301] {
            assert_eq!(send(MESSAGE, SIGNATURE, later), Err(Refused::Timestamp));
            assert_eq!(send("msg_other", SIGNATURE, later), Err(Refused::Signature));
        }
        for wrong in ["", "v1,", &SIGNATURE[3..], SIGNATURE.replace("v1,", "v2,").as_str()] {
            assert_eq!(send(MESSAGE, wrong, 0), Err(Refused::Signature), "{wrong}");
        }
    }
}
