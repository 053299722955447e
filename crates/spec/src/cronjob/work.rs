//! What a CronJob's Jobs run: the pod, how many of it, how often and for how long.

use duely_proto::limits;
use duely_proto::time::{SECOND, duration};
use duely_proto::v1::{Action, Fanout, JobSpec, Mode, Overlap, Pod, Retry, action};
use serde_json::{Value, json};

use super::part::Part;
use crate::error::Fault;
use crate::rules::Report;
use crate::validate::check_pod;

const DEFAULT_BACKOFF_LIMIT: u32 = 6;

const INDEX: &str = "JOB_COMPLETION_INDEX";

const KEPT: [&str; 9] = [
    "template",
    "activeDeadlineSeconds",
    "backoffLimit",
    "backoffLimitPerIndex",
    "completions",
    "completionMode",
    "parallelism",
    "suspend",
    // Duely never has two pods for a task, which satisfies both of its values.
    "podReplacementPolicy",
];

const NOT_KEPT: [(&str, &str); 7] = [
    ("podFailurePolicy", "is not kept: `retry` does not look at a pod's exit code or conditions"),
    ("successPolicy", "is not kept: a run succeeds when all of its shards have"),
    ("maxFailedIndexes", "is not kept: the other shards go on, however many have failed"),
    ("ttlSecondsAfterFinished", "is not kept: Duely clears finished Jobs, and keeps their runs"),
    ("selector", "is not kept: each Job gets its own"),
    ("manualSelector", "is not kept: each Job gets its own selector"),
    ("managedBy", "is not kept: Kubernetes's own controller runs the Jobs"),
];

/// `spec` is the Job's, and `namespace` the CronJob's.
pub(super) fn read(job: &mut JobSpec, spec: Part, namespace: &Part) -> Result<(), Fault> {
    let known = Vec::from_iter(KEPT.into_iter().chain(NOT_KEPT.map(|(key, _)| key)));
    let spec = spec.mapping(&known)?;
    for (key, cause) in NOT_KEPT {
        let field = spec.get(key);
        // The API server fills in `manualSelector: false`.
        if field.json() != false {
            field.warn_if_set(cause);
        }
    }
    if spec.get("suspend").flag()? {
        spec.get("suspend").warn("Duely makes no suspended Jobs, so the job is paused");
        job.paused = Some(true);
    }
    let mode = spec.get("completionMode");
    let is_indexed = mode.choice(&["NonIndexed", "Indexed"])? == "Indexed";
    if is_indexed {
        mode.warn(format!(
            "each index became a shard. Only its first container gets {INDEX}, and no host name, \
             label or annotation has the index"
        ));
    }
    let pod = pod(&spec, namespace, is_indexed)?;
    job.run = Some(Action { kind: Some(action::Kind::Pod(Box::new(pod))), ..Action::default() });
    let pods = shards(job, &spec, is_indexed)?;
    attempts(job, &spec, pods)
}

fn pod(spec: &Part, namespace: &Part, is_indexed: bool) -> Result<Pod, Fault> {
    let field = spec.get("template");
    let mut template = field.json();
    let Some(members) = template.as_object_mut() else {
        return Err(field.fault("a pod template is required"));
    };
    if let Some(Value::Object(metadata)) = members.get_mut("metadata") {
        metadata.shift_remove("creationTimestamp");
    }
    members.retain(|_, part| !part.is_null() && part.as_object().is_none_or(|it| !it.is_empty()));
    let policy = field.get("spec").get("restartPolicy");
    if policy.choice(&["Never", "OnFailure"])? == "OnFailure" {
        policy.warn(
            "OnFailure became Never: each attempt gets a new pod, so it runs the init containers \
             again and has a fresh emptyDir",
        );
    }
    if let Some(policy) = template.pointer_mut("/spec/restartPolicy") {
        *policy = "Never".into();
    }
    if is_indexed {
        add_index(&mut template);
    }
    let pod = Pod {
        template: template.to_string(),
        namespace: namespace.text()?.into(),
        ..Pod::default()
    };
    match Report::first(|report| check_pod(report, &pod)) {
        Ok(()) => Ok(pod),
        Err(invalid) if invalid.field == "namespace" => Err(namespace.fault(invalid.cause)),
        Err(invalid) => Err(spec.refuse(invalid)),
    }
}

/// Duely's variables come before a template's, which can so refer to them.
fn add_index(template: &mut Value) {
    let Some(Value::Object(container)) = template.pointer_mut("/spec/containers/0") else { return };
    let env = container.entry("env").or_insert(Value::Null);
    if env.is_null() {
        *env = json!([]);
    }
    if let Some(env) = env.as_array_mut().filter(|env| env.iter().all(|it| it["name"] != INDEX)) {
        env.insert(0, json!({"name": INDEX, "value": "$(DUELY_SHARD)"}));
    }
    container.sort_keys();
}

/// Gives the number of pods that must succeed.
fn shards(job: &mut JobSpec, spec: &Part, is_indexed: bool) -> Result<u32, Fault> {
    let (completions, parallelism) = (spec.get("completions"), spec.get("parallelism"));
    let (wanted, at_once) = (completions.count()?, parallelism.count()?.unwrap_or(1));
    let (shards, field) = wanted.map_or((at_once, &parallelism), |count| (count, &completions));
    if shards > limits::SHARDS {
        return Err(field.fault(format!("a job has at most {} shards", limits::SHARDS)));
    }
    if shards == 0 || at_once == 0 {
        let field = if at_once == 0 { &parallelism } else { field };
        field.warn("with 0 no pod ever starts, so the job is paused");
        job.paused = Some(true);
    }
    if shards > 1 || is_indexed {
        let (mode, shards) = (Mode::Sharded.into(), shards.max(1));
        job.fanout = Some(Fanout { mode, shards, ..Fanout::default() });
    }
    if wanted.is_none() && shards > 1 {
        parallelism.warn("each pod became a shard, and all of them must succeed, not only one");
    }
    if (1..shards).contains(&at_once) {
        job.concurrency = at_once;
        if job.overlap() == Overlap::Allow {
            parallelism.warn("became `concurrency`, which runs that overlap have to share");
        }
    }
    Ok(shards)
}

fn attempts(job: &mut JobSpec, spec: &Part, pods: u32) -> Result<(), Fault> {
    let field = spec.get("backoffLimit");
    let (in_all, per_index) = (field.count()?, spec.get("backoffLimitPerIndex").count()?);
    // With a limit for each index, the default of the other is the largest that it can be.
    let in_all = in_all.filter(|&limit| per_index.is_none() || limit < i32::MAX as u32);
    let retries = in_all.into_iter().chain(per_index).min().unwrap_or(DEFAULT_BACKOFF_LIMIT);
    if pods > 1 && (per_index.is_none() || in_all.is_some()) {
        field.warn("failures count for each shard by itself, and one that fails stops no other");
    }
    job.retry = Some(Retry {
        attempts: retries.saturating_add(1),
        backoff: (retries > 0).then(|| duration(10 * SECOND)),
        max_backoff: (retries > 0).then(|| duration(360 * SECOND)),
        lost: None,
    });
    let field = spec.get("activeDeadlineSeconds");
    if let Some(seconds) = field.count()? {
        if seconds == 0 {
            return Err(field.fault("must be more than zero"));
        }
        job.timeout = Some(duration(i64::from(seconds) * SECOND));
        if retries > 0 || job.concurrency > 0 {
            field.warn(
                "became `timeout`, which is for each attempt and not for all together, and after \
                 which `retry` still applies",
            );
        }
    }
    Ok(())
}
