//! An HTTP job's request.

use duely_proto::v1;
use duely_proto::wire::Phase;
use percent_encoding::utf8_percent_encode;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Url};
use serde::Serialize;
use serde_json::value::RawValue;

use super::template::{Escaping, HEADER_UNSAFE, Values};
use crate::Failure;
use crate::attempt::{Attempt, OutcomeReader, values};

/// The most outcomes that go in a reduce's request.
const OUTCOMES: usize = 32 << 20;
/// The longest parameters that go in a header too. Many servers refuse more than 8 KiB in all.
const PARAMS_HEADER: usize = 4096;

pub(super) struct Call {
    pub url: Url,
    method: Method,
    /// The attempt's context.
    context: HeaderMap,
    /// The job's own headers and the attempt's token, which stay with the first origin.
    private: HeaderMap,
    body: Option<Vec<u8>>,
    has_secret_body: bool,
}

/// The body of a request that has none of its own.
#[derive(Serialize)]
struct Context<'a> {
    job: &'a str,
    run_id: String,
    task: &'a str,
    task_key: &'a str,
    attempt: u32,
    due_ms: i64,
    params: &'a std::collections::BTreeMap<String, String>,
    shard: u32,
    shards: u32,
    phase: Option<&'a str>,
    step: Option<&'a str>,
    fencing_token: Option<u64>,
    input: Box<RawValue>,
    state: Box<RawValue>,
    checkpoint: Option<&'a str>,
}

fn some(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// JSON as it is, nothing as `null`, and other text as a string.
fn embed(text: &str) -> Box<RawValue> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .unwrap_or_else(|_| serde_json::value::to_raw_value(&some(text)).expect("a string is JSON"))
}

impl<'a> Context<'a> {
    fn new(attempt: &'a Attempt, input: &str) -> Context<'a> {
        let grant = &attempt.grant;
        Context {
            job: &grant.job,
            run_id: attempt.run_id().to_string(),
            task: &grant.task_name,
            task_key: &grant.task_key,
            attempt: grant.number,
            due_ms: grant.due_us.div_euclid(1000),
            params: &grant.params,
            shard: grant.shard,
            shards: grant.shards.max(1),
            phase: (grant.phase() != Phase::Main).then(|| crate::Phase::of(grant).word()),
            step: some(&grant.step),
            fencing_token: some(&grant.lock).map(|_| grant.fencing_token),
            input: embed(input),
            state: embed(grant.state.as_deref().unwrap_or_default()),
            checkpoint: some(&grant.checkpoint),
        }
    }

    fn headers(&self, attempt: &Attempt) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |name, text: &str| put(&mut headers, name, text);
        add("idempotency-key", self.task_key);
        add("duely-task-key", self.task_key);
        add("duely-job", self.job);
        add("duely-run-id", &self.run_id);
        add("duely-task", self.task);
        add("duely-worker", &attempt.host.name);
        add("duely-attempt", &self.attempt.to_string());
        add("duely-due-ms", &self.due_ms.to_string());
        add("duely-shard", &self.shard.to_string());
        add("duely-shards", &self.shards.to_string());
        add("duely-phase", self.phase.unwrap_or_default());
        add("duely-step", self.step.unwrap_or_default());
        add("duely-fencing-token", &self.fencing_token.map(|n| n.to_string()).unwrap_or_default());
        add("traceparent", attempt.traceparent().unwrap_or_default());
        let params = ascii_json(&serde_json::json!(self.params).to_string());
        if let Ok(value) = HeaderValue::try_from(params)
            && value.len() <= PARAMS_HEADER
        {
            headers.insert("duely-params", value);
        }
        headers
    }
}

/// Adds a header unless it is empty, with whatever a header cannot hold percent-encoded.
fn put(headers: &mut HeaderMap, name: &'static str, text: &str) {
    let encoded = utf8_percent_encode(text, HEADER_UNSAFE).to_string();
    if let Some(Ok(value)) = some(&encoded).map(HeaderValue::from_str) {
        headers.insert(name, value);
    }
}

fn ascii_json(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

/// The input as JSON text. A reduce's outcomes make an array.
async fn input(attempt: &Attempt) -> Result<String, Failure> {
    if attempt.grant.phase() != Phase::Reduce {
        return attempt.input().await;
    }
    let (mut reader, mut lines) = (OutcomeReader::default(), Vec::new());
    while let Some(bytes) = reader.next(attempt).await? {
        lines.extend(bytes);
        values::check_size("the input of an HTTP reduce", lines.len(), OUTCOMES)?;
    }
    Ok(format!("[{}]", String::from_utf8_lossy(&lines).trim_end().replace('\n', ",")))
}

/// Where an asynchronous job's service reports. Any master will do.
async fn callback_base(attempt: &Attempt) -> String {
    if let Some(url) = &attempt.host.settings.callback_url {
        return url.as_str().trim_end_matches('/').into();
    }
    let mut peers = attempt.host.peer.subscribe();
    let peer = peers.wait_for(Option::is_some).await;
    peer.ok().and_then(|peer| Some(peer.as_ref()?.url.clone())).unwrap_or_default()
}

impl Call {
    pub async fn new(attempt: &Attempt, job: &v1::Http) -> Result<Call, Failure> {
        let outcome = if attempt.grant.follow_up { attempt.input().await? } else { "{}".into() };
        let values = Values {
            params: &attempt.grant.params,
            secrets: attempt.secrets().iter().collect(),
            outcome: serde_json::from_str(&outcome)?,
        };
        let fill = |template: &str, escaping| values.fill(template, escaping);
        let url = Url::parse(&fill(job.url.trim(), Escaping::Url)?)
            .map_err(|cause| Failure::permanent(format!("the URL is not valid: {cause}")))?;
        let method = some(&job.method).unwrap_or("POST").to_ascii_uppercase();
        let method = Method::from_bytes(method.as_bytes())
            .map_err(|_| Failure::permanent(format!("{method:?} is no HTTP method")))?;

        let mut private = HeaderMap::new();
        for (name, template) in &job.headers {
            let unfit = |what| Failure::permanent(format!("the header {name:?} has {what}"));
            let mut value =
                HeaderValue::from_bytes(fill(template, Escaping::Header)?.as_bytes())
                    .map_err(|_| unfit("a line break or a control character in its value"))?;
            value.set_sensitive(true);
            private.insert(HeaderName::try_from(name).map_err(|_| unfit("no valid name"))?, value);
        }
        if job.r#async {
            let base = callback_base(attempt).await;
            put(&mut private, "duely-token", &attempt.token());
            put(&mut private, "duely-callback-url", &format!("{base}/v1/attempts/complete"));
            put(&mut private, "duely-heartbeat-url", &format!("{base}/v1/attempts/heartbeat"));
        }

        let takes_body = [Method::POST, Method::PUT, Method::PATCH].contains(&method);
        let is_input_sent = takes_body && job.body.is_none() && !attempt.grant.follow_up;
        let input = if is_input_sent { input(attempt).await? } else { String::new() };
        let context = Context::new(attempt, &input);
        let mut headers = context.headers(attempt);
        let looks_like_json = |body: &str| body.trim_start().starts_with(['{', '[']);
        let default_type = match job.body.as_deref().is_none_or(looks_like_json) {
            true => HeaderValue::from_static("application/json"),
            false => HeaderValue::from_static("text/plain; charset=utf-8"),
        };
        let content_type = private.remove(CONTENT_TYPE).unwrap_or(default_type);
        let escaping = match content_type.to_str().unwrap_or_default().to_ascii_lowercase() {
            kind if kind.contains("json") => Escaping::Json,
            kind if kind.contains("x-www-form-urlencoded") => Escaping::Form,
            _ => Escaping::Plain,
        };
        let body = match &job.body {
            Some(template) => Some(fill(template, escaping)?.into_bytes()),
            None if !takes_body => None,
            None if attempt.grant.follow_up => Some(outcome.clone().into_bytes()),
            None => Some(serde_json::to_vec(&context)?),
        };
        if body.is_some() {
            headers.insert(CONTENT_TYPE, content_type);
        }
        let has_secret_body = job.body.as_ref().is_some_and(|body| body.contains("${secret."));
        Ok(Call { url, method, context: headers, private, body, has_secret_body })
    }

    pub fn build(&self, client: &Client) -> RequestBuilder {
        let request = client.request(self.method.clone(), self.url.clone());
        let request = request.headers(self.context.clone()).headers(self.private.clone());
        match &self.body {
            // The client would leave the length out, and many servers then answer 411.
            Some(body) if body.is_empty() && !self.private.contains_key(CONTENT_LENGTH) => {
                request.header(CONTENT_LENGTH, 0)
            }
            Some(body) => request.body(body.clone()),
            None => request,
        }
    }

    /// Turns this into the request that a redirect asks for.
    pub fn redirect(&mut self, status: u16, location: &str) -> Result<(), Failure> {
        let mut next = self.url.join(location).map_err(|cause| {
            Failure::permanent(format!("HTTP {status} redirects to no valid URL: {cause}"))
        })?;
        // Unlike a browser, 301 and 302 keep the method: a POST that became a GET would look like
        // a job that ran.
        if status == 303 && self.method != Method::HEAD {
            (self.method, self.body) = (Method::GET, None);
            self.context.remove(CONTENT_TYPE);
        }
        let upgrade = (self.url.scheme(), next.scheme()) == ("http", "https")
            && (self.url.host(), self.url.port(), next.port()) == (next.host(), None, None);
        if next.origin() != self.url.origin() && !upgrade {
            if self.body.is_some() && self.has_secret_body {
                let origin = next.origin().ascii_serialization();
                return Err(Failure::permanent(format!(
                    "HTTP {status} redirects to {origin}, which must not get the body's secrets"
                )));
            }
            self.private.clear();
        } else if next.username().is_empty() && next.password().is_none() {
            // These fail only for a URL with no host.
            let _ = next.set_username(self.url.username());
            let _ = next.set_password(self.url.password());
        }
        self.url = next;
        Ok(())
    }
}
