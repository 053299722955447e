//! What a pod is given, and what is made of its output.

use duely_pods::{Bounds, Cluster, Contents, JobApi, Manifest, PodTask};
use duely_proto::v1::action::Kind;
use duely_proto::v1::{Action, Pod};
use duely_proto::wire::Phase;

use crate::attempt::{Attempt, Done, HandlerResult, OutcomeReader, Splitter, values, variables};
use crate::{Failure, Settings};

fn bounds(settings: &Settings) -> Bounds<'_> {
    Bounds {
        namespaces: &settings.pod_namespaces,
        service_accounts: &settings.pod_service_accounts,
    }
}

fn action_of(attempt: &Attempt) -> Result<(&Action, &Pod), Failure> {
    match (&attempt.grant.action, attempt.kind()) {
        (Some(action), Some(Kind::Pod(pod))) => Ok((action, pod)),
        _ => Err(Failure::permanent("the task is no pod")),
    }
}

fn name_after(attempt: &Attempt, number: u32) -> String {
    format!("{}-{number}", attempt.grant.task_key)
}

pub(super) fn job_of(attempt: &Attempt, cluster: &Cluster) -> Result<JobApi, Failure> {
    let (bounds, (_, pod)) = (bounds(&attempt.host.settings), action_of(attempt)?);
    Ok(cluster.job(bounds.namespace_of(pod), &name_after(attempt, attempt.grant.pod_attempt)))
}

pub(super) fn manifest(attempt: &Attempt, contents: &Contents) -> Result<Manifest, Failure> {
    let (grant, (action, pod)) = (&attempt.grant, action_of(attempt)?);
    let timeout = u64::try_from(grant.timeout_us).ok().filter(|timeout| *timeout > 0);
    let task = PodTask {
        name: &name_after(attempt, grant.pod_attempt),
        secret_name: &name_after(attempt, grant.number),
        action,
        pod,
        job: &grant.job,
        run: &attempt.run_id().to_string(),
        variables: variables(attempt),
        output_variable: output_variable(attempt),
        contents,
        // Kubernetes counts from a whole second, and must not come first.
        timeout_seconds: timeout.map(|micros| micros.div_ceil(1_000_000) + 1),
    };
    Manifest::new(&task, bounds(&attempt.host.settings)).map_err(Failure::permanent)
}

fn output_variable(attempt: &Attempt) -> &'static str {
    if attempt.grant.phase() == Phase::Split { "DUELY_ITEMS_FILE" } else { "DUELY_RESULT_FILE" }
}

pub(super) async fn contents(attempt: &Attempt) -> Result<Contents, Failure> {
    let input = match attempt.grant.phase() {
        Phase::Main | Phase::Split => attempt.input().await?.into_bytes(),
        Phase::Map => (attempt.items().await?.join("\n") + "\n").into_bytes(),
        Phase::Reduce => {
            let (mut outcomes, mut lines) = (OutcomeReader::default(), Vec::new());
            while lines.len() <= Contents::LIMIT
                && let Some(bytes) = outcomes.next(attempt).await?
            {
                lines.extend(bytes);
            }
            lines
        }
    };
    let secrets = attempt.secrets().iter().map(|(name, value)| (name.into(), value.into()));
    let contents = Contents { input, secrets: secrets.collect() };
    values::check_size("a pod's input, with its secrets,", contents.size(), Contents::LIMIT)?;
    Ok(contents)
}

/// `limit` is the size at which Kubernetes has cut the output.
pub(super) async fn collect(attempt: &Attempt, output: &str, limit: usize) -> HandlerResult {
    let (file, lines) = (output_variable(attempt), output.as_bytes().split(|byte| *byte == b'\n'));
    if output.len() >= limit {
        return Err(Failure::permanent(format!("a pod's {file} must be under {limit} bytes")));
    }
    if attempt.grant.phase() == Phase::Split {
        let mut splitter = Splitter::default();
        for (line, number) in lines.zip(1..) {
            splitter.push(attempt, &format!("line {number} of {file}"), line).await?;
        }
        return Ok(Done { items: splitter.flush(attempt).await?, ..Done::default() });
    }
    let result = match attempt.batch() {
        Some(items) => values::batch(lines, items)?,
        None => values::result(&format!("the result in {file}"), output.as_bytes())?,
    };
    Ok(Done { result, ..Done::default() })
}
