//! Giving one key of a job a limit of its own.

use duely_proto::store::KeyLimitSet;
use duely_proto::store::event::Kind;
use duely_proto::v1::{KeyLimit, SetKeyLimitRequest};
use duely_proto::{limits, or_default};

use crate::checks::find_job;
use crate::command::Reply;
use crate::context::{Change, Context};
use crate::refusal::Refusal;
use crate::time::Span;

/// How many keys of one job may have limits of their own.
const MOST_KEY_LIMITS: usize = 10_000;

pub(crate) fn set(
    cx: &mut Context,
    actor: &str,
    request: SetKeyLimitRequest,
) -> Result<Reply, Refusal> {
    let (namespace, limit) = (or_default(&request.namespace), request.limit.unwrap_or_default());
    let id = find_job(cx.state(), namespace, &request.job)?;
    let (job, KeyLimit { key, concurrency, rate }) = (&cx.state().jobs[&id], &limit);
    Refusal::check_size("key", key, limits::KEY)?;
    let is_set = concurrency.is_some() || rate.is_some();
    let no_key = |field| {
        let job = &request.job;
        Err(Refusal::precondition(format!("{field}: job {job:?} has no `{field}` with a `key`")))
    };
    if key.is_empty() {
        return Err(Refusal::invalid("key: it is empty"));
    } else if concurrency.is_some() && job.spec().concurrency_key.is_empty() {
        return no_key("concurrency");
    } else if rate.is_some() && job.spec().rate_key.is_empty() {
        return no_key("rate");
    } else if rate
        .is_some_and(|it| it.count == 0 || it.per.is_some_and(|it| Span::of(it) <= Span::ZERO))
    {
        return Err(Refusal::invalid("rate: its count and its span must be above 0"));
    } else if !job.key_limits.contains_key(key.as_str()) {
        if !is_set {
            return Ok(Reply::with_warnings([format!("key {key:?} had no limit of its own")]));
        } else if job.key_limits.len() >= MOST_KEY_LIMITS {
            let most = MOST_KEY_LIMITS;
            return Err(Refusal::exhausted(format!(
                "{most} of the job's keys have limits already"
            )));
        }
    }
    let per = |rate: &duely_proto::v1::Rate| rate.per.map_or(Span::secs(1), Span::of);
    let mut detail = format!("key {key}:");
    detail.extend(concurrency.map(|most| format!(" concurrency {most}")));
    detail.extend(rate.map(|rate| format!(" rate {}/{}", rate.count, per(&rate))));
    detail.extend((!is_set).then_some(" the job's own"));
    cx.announce(Change::KeyLimitSet { job: id, key: key.as_str().into() });
    cx.record(Kind::KeyLimitSet(KeyLimitSet { job: id.0, limit: Some(limit) }));
    cx.audit(actor, namespace, "job.limit", &request.job, detail);
    Ok(Reply::Done)
}
