//! What a response means for its attempt.

use std::sync::Arc;

use duely_proto::wire::Phase;
use duely_proto::{limits, v1};
use duely_service::retry_after;
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use serde_json::value::RawValue;

use crate::Failure;
use crate::attempt::{Attempt, Done, HandlerResult, Splitter, values};
use crate::error::chain;

/// How much of a body is read that is no result.
const OTHER_BODY: usize = 1 << 20;
/// How much of a split's body is, since it holds the items.
const SPLIT_BODY: usize = 32 << 20;
/// How much of a body goes in an error.
const EXCERPT: usize = 200;

pub(super) async fn interpret(
    attempt: &Arc<Attempt>,
    job: &v1::Http,
    mut response: Response,
) -> HandlerResult {
    let status = response.status();
    let headers = std::mem::take(response.headers_mut());
    let header = |name: &str| headers.get(name).map(|value| value.as_bytes());
    attempt.write(format!("HTTP {status}\n").as_bytes());
    if let Some(checkpoint) = header("duely-checkpoint") {
        attempt.checkpoint(values::text("Duely-Checkpoint", checkpoint)?.into())?;
    }
    let accepted = job.r#async && status == StatusCode::ACCEPTED;
    let split = attempt.grant.phase() == Phase::Split && status.is_success();
    if accepted && split {
        return Err(Failure::permanent("a split must answer with its items, not with 202"));
    }
    let cap = match status.is_success() && !accepted {
        true if split => SPLIT_BODY,
        // With room for a line break or a byte order mark around the largest result.
        true => limits::BODY + 1024,
        false => OTHER_BODY,
    };
    let (body, end) = read(attempt, &mut response, cap, !split).await;

    if !status.is_success() {
        let text = attempt.secrets().mask().text(&String::from_utf8_lossy(&body));
        let words = text.split_whitespace().take(EXCERPT).collect::<Vec<_>>().join(" ");
        let colon = if words.is_empty() { "" } else { ": " };
        let failure =
            Failure::new(format!("HTTP {status}{colon}{}", values::shorten(words, EXCERPT)));
        let retry = matches!(status.as_u16(), 408 | 429 | 500..=599);
        let wait = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let wait = wait.and_then(|text| retry_after(text, Timestamp::now())).unwrap_or_default();
        return Err(Failure { retry, ..failure }.retry_after(wait));
    }
    if accepted {
        return Ok(Done { accepted, ..Done::default() });
    }
    let whole = end?;
    if let Some(state) = header("duely-state") {
        attempt.set_job_state(values::json("Duely-State", state)?);
        if attempt.grant.state.is_none() {
            attempt.remark("Duely-State is not kept, because the job is not `stateful`");
        }
    }
    if split {
        if !whole {
            return Err(values::too_large("the split's response", cap));
        }
        return Ok(Done {
            items: send_items(attempt, &body, is_lines(header(CONTENT_TYPE.as_str()))).await?,
            ..Done::default()
        });
    }
    let is_json = header(CONTENT_TYPE.as_str()).is_some_and(|kind| mentions(kind, "json"));
    let result = match attempt.batch() {
        Some(_) if is_json && !whole => {
            Err(values::too_large("the batch's response", limits::BODY))?
        }
        Some(items) if is_json => Ok(values::batch_array(&body, items)?),
        Some(_) => Err(Failure::new("the response's Content-Type is not JSON")),
        None if !whole => Err(values::too_large("the response", limits::BODY)),
        None => values::result("the response", &body),
    };
    // The service has done the work, so a body that makes no result fails nothing.
    let result = result.unwrap_or_else(|why| {
        let start = values::without_bom(&body).trim_ascii_start();
        if is_json || matches!(start.first(), Some(b'{' | b'[' | b'"')) {
            attempt.remark(&format!("no result is kept, because {why}"));
        }
        String::new()
    });
    Ok(Done { result, result_is_optional: attempt.batch().is_none(), ..Done::default() })
}

fn mentions(content_type: &[u8], word: &str) -> bool {
    String::from_utf8_lossy(content_type).to_ascii_lowercase().contains(word)
}

fn is_lines(content_type: Option<&[u8]>) -> bool {
    content_type.is_some_and(|kind| mentions(kind, "ndjson") || mentions(kind, "jsonl"))
}

/// The body up to `cap`, and whether that is all of it.
async fn read(
    attempt: &Arc<Attempt>,
    response: &mut Response,
    cap: usize,
    log: bool,
) -> (Vec<u8>, Result<bool, Failure>) {
    let mut body = Vec::new();
    let end = loop {
        let chunk = match response.chunk().await {
            Ok(Some(chunk)) => chunk,
            Ok(None) => break Ok(true),
            Err(cause) => {
                let cause = chain(&cause.without_url());
                break Err(Failure::new(format!("the response broke off: {cause}")));
            }
        };
        let kept = &chunk[..chunk.len().min(cap - body.len())];
        body.extend_from_slice(kept);
        if log {
            attempt.write(kept)
        } else {
            attempt.touch()
        }
        if kept.len() < chunk.len() {
            attempt.remark(&format!("log cut, the response was not read past {} MiB", cap >> 20));
            attempt.mark_cut();
            break Ok(false);
        }
    };
    (body, end)
}

/// Takes the items from a JSON array, or else one from each line.
async fn send_items(attempt: &Attempt, body: &[u8], lines: bool) -> Result<u32, Failure> {
    let array = serde_json::from_slice::<Vec<&RawValue>>(values::without_bom(body));
    let items: Vec<&[u8]> = match array {
        Ok(items) if !lines => items.iter().map(|item| item.get().as_bytes()).collect(),
        _ => body.split(|byte| *byte == b'\n').collect(),
    };
    let mut splitter = Splitter::default();
    for (index, item) in items.into_iter().enumerate() {
        splitter.push(attempt, &format!("item {} of the response", index + 1), item).await?;
    }
    splitter.flush(attempt).await
}
