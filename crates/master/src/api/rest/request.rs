//! Reads a route's path, query and body, and writes its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::response::Response;
use duely_proto::time::{self, Duration, Timestamp};
use duely_proto::v1::RunState;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tonic::Status;

use crate::api::body::{self, Received};
use crate::api::call::{Call, off_thread};
use crate::api::endpoint::{INLINE_BYTES, json_answer};
use crate::api::error::{Problem, Result};
use crate::api::json;
use crate::api::shared::Api;

pub(super) type Answer = Result<Response, Problem>;

impl FromRequestParts<Arc<Api>> for Call {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Call, Problem> {
        Ok(Call::new(api.clone(), parts))
    }
}

/// The path's one parameter.
pub(super) struct Name(pub String);

impl FromRequestParts<Arc<Api>> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Name, Problem> {
        let path = Path::from_request_parts(parts, api).await;
        Ok(Name(path.map_err(|cause| Status::invalid_argument(cause.body_text()))?.0))
    }
}

/// The query string. A route takes what it knows, and refuses what is left.
pub(super) struct Params(Vec<(String, String)>);

impl FromRequestParts<Arc<Api>> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Api>) -> Result<Params, Problem> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Params(query.map_err(|cause| Status::invalid_argument(cause.body_text()))?.0))
    }
}

impl Params {
    /// The values of a parameter that is given more than once are joined with commas.
    pub fn text(&mut self, name: &str) -> String {
        let values = self.0.extract_if(.., |(key, _)| key == name).map(|(_, value)| value);
        values.collect::<Vec<_>>().join(",")
    }

    pub fn parsed<T>(&mut self, name: &str, parse: Parser<T>) -> Result<Option<T>> {
        field(name, Some(self.text(name)).filter(|text| !text.is_empty()), parse)
    }

    /// A parameter that is given once for each `NAME=VALUE`.
    pub fn pairs(&mut self, name: &str) -> Result<BTreeMap<String, String>> {
        let mut pairs = BTreeMap::new();
        for (_, text) in self.0.extract_if(.., |(key, _)| key == name) {
            let wrong = |cause: &str| Status::invalid_argument(format!("{name}: {cause}"));
            let (key, value) = text.split_once('=').ok_or_else(|| wrong("expected NAME=VALUE"))?;
            if pairs.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(wrong(&format!("{key:?} is given twice")));
            }
        }
        Ok(pairs)
    }

    pub fn number(&mut self, name: &str) -> Result<u32> {
        let parse = |text: &str| text.parse().map_err(|_| "expected a whole number".into());
        Ok(self.parsed(name, parse)?.unwrap_or(0))
    }

    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.0.first() else { return Ok(()) };
        Err(Status::invalid_argument(format!("{name}: this route has no such query parameter")))
    }

    /// For a route that takes nothing else.
    pub fn only_namespace(mut self) -> Result<String> {
        let namespace = self.text("namespace");
        self.finish().map(|()| namespace)
    }
}

pub(super) type Parser<T> = fn(&str) -> Result<T, String>;

pub(super) fn field<T>(name: &str, text: Option<String>, parse: Parser<T>) -> Result<Option<T>> {
    let parsed = text.as_deref().map(parse).transpose();
    parsed.map_err(|cause| Status::invalid_argument(format!("{name}: {cause}")))
}

pub(super) fn span(text: &str) -> Result<Duration, String> {
    Ok(time::duration(duely_service::parse_duration(text)?.as_micros() as i64))
}

pub(super) fn truth(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "expected true or false".to_owned())
}

pub(super) fn instant(text: &str) -> Result<Timestamp, String> {
    // An unescaped "+" in a query arrives as a space.
    let parsed = text.parse().or_else(|_| text.replace(' ', "+").parse());
    let at: jiff::Timestamp =
        parsed.map_err(|_| "expected a time with its offset, such as 2030-01-31T09:00:00Z")?;
    Ok(time::timestamp(at.as_microsecond()))
}

/// A time, or how long ago.
pub(super) fn moment(text: &str) -> Result<Timestamp, String> {
    match duely_service::parse_duration(text) {
        Ok(ago) => Ok(time::timestamp(duely_service::now_us() - ago.as_micros() as i64)),
        Err(_) => instant(text).map_err(|cause| cause + ", or how long ago, such as 2h"),
    }
}

pub(super) fn states(text: &str) -> Result<Vec<i32>, String> {
    let state = |word: &str| {
        let word = word.trim().to_uppercase();
        RunState::from_str_name(&format!("RUN_STATE_{}", word.trim_start_matches("RUN_STATE_")))
    };
    let expected = "expected scheduled, queued, running, waiting, succeeded, failed, cancelled, \
                    skipped or missed";
    text.split(',').map(|word| state(word).map(i32::from).ok_or(expected.into())).collect()
}

/// The body, and what must be kept until the request is answered.
pub(super) async fn read<T: DeserializeOwned + Send + 'static>(
    call: &Call,
    request: Request,
    limit: usize,
) -> Result<(T, Received), Problem> {
    let (parts, body) = request.into_parts();
    let received = body::json(call.large_requests(), &parts.headers, body, limit).await?;
    let parsed = match received.bytes.clone() {
        bytes if bytes.len() <= INLINE_BYTES => json::parse(&bytes),
        bytes => off_thread(move || json::parse(&bytes)).await?,
    };
    Ok((parsed?, received))
}

pub(super) async fn answer(message: impl Message + Serialize + 'static) -> Answer {
    Ok(json_answer(message).await?)
}

/// Any JSON, as the text that it was sent as.
pub(super) type Raw = Option<Box<RawValue>>;

pub(super) fn text(raw: Raw) -> Option<String> {
    raw.map(|raw| raw.get().into())
}

/// An object whose values are strings, numbers, true or false.
pub(super) type Scalars = Option<BTreeMap<String, Box<RawValue>>>;

/// Each value as text. A number keeps every digit that it was sent with.
pub(super) fn scalars(field: &str, given: Scalars) -> Result<BTreeMap<String, String>> {
    let mut texts = BTreeMap::new();
    for (name, value) in given.unwrap_or_default() {
        let wrong = || {
            let cause = "expected a string, a number, true or false; put the rest into input";
            Status::invalid_argument(format!("{field}.{name}: {cause}"))
        };
        let text: String = match value.get().as_bytes()[0] {
            b'"' => serde_json::from_str(value.get()).map_err(|_| wrong())?,
            b'{' | b'[' | b'n' => return Err(wrong()),
            _ => value.get().into(),
        };
        texts.insert(name, text);
    }
    Ok(texts)
}
