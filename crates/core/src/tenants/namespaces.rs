//! Creating, changing and deleting a namespace in one partition.

use std::ops::RangeInclusive;

use duely_proto::store::event::Kind;
use duely_proto::v1::Namespace;
use duely_proto::{DEFAULT, or_default};

use super::tokens;
use crate::checks::check_name;
use crate::command::{Reply, newer_in};
use crate::context::{Change, Context};
use crate::formats::Formats;
use crate::refusal::Refusal;
use crate::time::Span;

const ATTEMPT_AGES: RangeInclusive<Span> = Span::secs(1)..=Span::secs(3650 * 24 * 3600);

/// Partition 0 places a new namespace in the partition that has fewest.
pub(crate) fn put(
    cx: &mut Context,
    formats: &Formats,
    actor: &str,
    mut namespace: Namespace,
) -> Result<Reply, Refusal> {
    check_name("namespace", &namespace.name)?;
    let all = cx.state().directory.namespaces();
    let load = |partition: &u32| all.iter().filter(|known| known.partition == *partition).count();
    namespace.partition = match cx.state().directory.namespace(&namespace.name) {
        _ if cx.config().partition != 0 => cx.config().partition,
        Some(known) => known.partition,
        None => (0..cx.config().partitions).min_by_key(load).unwrap_or(0),
    };
    let known = cx.state().directory.namespace(&namespace.name);
    let earlier = known.clone().unwrap_or_default();
    namespace.max_queues = namespace.max_queues.or(earlier.max_queues).filter(|n| *n != 0);
    namespace.max_pending_bytes =
        namespace.max_pending_bytes.or(earlier.max_pending_bytes).filter(|n| *n != 0);
    namespace.kafka_topics =
        namespace.kafka_topics.or(earlier.kafka_topics).filter(|it| !it.names.is_empty());
    namespace.max_attempt_age =
        namespace.max_attempt_age.or(earlier.max_attempt_age).filter(|age| *age != <_>::default());
    if namespace.max_attempt_age.is_some_and(|age| !ATTEMPT_AGES.contains(&Span::of(age))) {
        return Err(Refusal::invalid(
            "max_attempt_age: it must be from 1s to 3650d, or 0 for none",
        ));
    }
    let newer_field = newer_in("duely.v1.Namespace", [&namespace]);
    formats.check(cx, newer_field.as_ref())?;
    formats.raise(cx, newer_field.as_ref());
    if known.is_none() {
        // The first release left a deleted namespace's name in its tokens.
        tokens::withdraw(cx, actor, &namespace.name);
    }
    cx.record(Kind::NamespacePut(namespace.clone()));
    if namespace.partition == cx.config().partition {
        let Namespace { max_jobs, max_pending_runs, max_submit_rate, .. } = namespace;
        let mut detail = format!(
            "quotas: {max_jobs} jobs, {max_pending_runs} pending runs, {max_submit_rate} a second"
        );
        detail.extend(namespace.max_queues.map(|most| format!(", {most} queues")));
        detail.extend(namespace.max_pending_bytes.map(|most| format!(", {most} pending bytes")));
        detail.extend(
            namespace.kafka_topics.iter().map(|it| format!("; topics: {}", it.names.join(", "))),
        );
        let age = namespace.max_attempt_age.map(Span::of);
        detail.extend(age.map(|age| format!("; max attempt age: {age}")));
        cx.audit(actor, &namespace.name, "namespace.set", &namespace.name, detail);
    }
    Ok(Reply::Namespace(namespace))
}

pub(crate) fn delete(cx: &mut Context, actor: &str, name: &str) -> Result<Reply, Refusal> {
    let (name, counts) = (or_default(name), cx.state().counts(or_default(name)));
    let workers =
        cx.state().workers.values().filter(|worker| worker.info.namespace == name).count();
    if name == DEFAULT {
        return Err(Refusal::precondition("namespace default cannot be deleted"));
    } else if cx.state().directory.namespace(name).is_none() && cx.config().partition == 0 {
        return Err(Refusal::not_found(format!("there is no namespace {name:?}")));
    } else if counts.jobs + counts.pending_runs > 0 || workers > 0 {
        return Err(Refusal::precondition(format!(
            "namespace {name} still has {} jobs, {} unfinished runs and {workers} workers",
            counts.jobs, counts.pending_runs
        )));
    }
    cx.announce(Change::NamespaceDeleted(name.into()));
    let warnings = tokens::withdraw(cx, actor, name);
    cx.record(Kind::NamespaceDeleted(name.into()));
    cx.audit(actor, DEFAULT, "namespace.delete", name, String::new());
    Ok(Reply::with_warnings(warnings))
}
