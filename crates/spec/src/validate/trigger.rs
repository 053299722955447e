//! A job's `trigger`. Whether the namespace may read its topic is for the cluster to say.

use duely_proto::limits;
use duely_proto::time::{Duration, Micros};
use duely_proto::v1::job_trigger::Source;
use duely_proto::v1::{Debounce, EventBatch, JobSpec, JobTrigger, Webhook, WebhookScheme};

use super::expression::{check_trigger_condition, check_trigger_param};
use super::params::{check_run_key, check_trigger_gives};
use crate::error::clip;
use crate::format::Record;
use crate::rules::{
    Checked, Report, check, check_enum, check_key, check_long_name, check_name, check_params,
    check_span, require, validate_event_name,
};
use crate::{Invalid, format_duration};

/// Kafka's own limit on the name of a topic.
const TOPIC: usize = 249;

pub(super) fn check_trigger(report: &mut Report, job: &JobSpec, trigger: &JobTrigger) {
    match &trigger.source {
        Some(Source::Event(name)) => {
            report.add(validate_event_name("event", name));
        }
        Some(Source::Webhook(it)) => report.within("webhook", |report| check_webhook(report, it)),
        Some(Source::Kafka(it)) => {
            report.add(check_name("kafka.topic", &it.topic, TOPIC, "-_."));
        }
        Some(Source::Job(name)) => {
            report.add(check_long_name("job", name));
            check!(
                report,
                *name != job.name || name.is_empty(),
                "job",
                "a job that triggers itself never stops; use `schedule.after_last`"
            );
        }
        None => {
            let cause = format!("needs one of {}", JobTrigger::ONE_OF.join(", "));
            report.add(Err(Invalid::new("", cause)));
        }
    }
    if !trigger.condition.is_empty() {
        report.add(check_trigger_condition(&trigger.condition));
    }
    check_params(report, &trigger.params);
    for (name, expression) in trigger.params.iter().take(limits::PARAMS) {
        report.add(check_trigger_param(&format!("params.{}", clip(name)), expression));
    }
    if let Some(debounce) = &trigger.debounce {
        report.within("debounce", |report| check_debounce(report, job, debounce));
        let is_alone = trigger.batch.is_none();
        check!(report, is_alone, "batch", "a trigger has `debounce` or `batch`, not both");
    } else if let Some(batch) = &trigger.batch {
        report.within("batch", |report| check_batch(report, job, batch));
    }
}

fn check_webhook(report: &mut Report, webhook: &Webhook) {
    report.add(check_enum::<WebhookScheme>("scheme", webhook.scheme));
    check!(report, webhook.scheme != 0, "scheme", "is required: `github` or `standard`");
    // These refusals do not repeat the text, which may be the secret itself.
    let is_name =
        check_key("secret", &webhook.secret).is_ok() && !webhook.secret.starts_with("whsec_");
    check!(
        report,
        is_name,
        "secret",
        "must be the name of a secret that the masters have, never the secret itself; a name has \
         letters, digits and any of `-_.`"
    );
}

fn check_debounce(report: &mut Report, job: &JobSpec, debounce: &Debounce) {
    report.add(check_collecting_key(job, &debounce.key));
    let are_valid = report.add(check_required_span("quiet", debounce.quiet))
        & report.add(check_span("max", debounce.max, 1));
    check!(
        report,
        !are_valid || debounce.quiet.micros() <= debounce.max_us(),
        "max",
        "is less than `quiet`, which is {}",
        format_duration(debounce.quiet.micros())
    );
}

fn check_batch(report: &mut Report, job: &JobSpec, batch: &EventBatch) {
    report.add(check_collecting_key(job, &batch.key));
    let most = limits::BATCH_EVENTS;
    check!(report, batch.size > 0, "size", "is required");
    check!(report, batch.size <= most, "size", "must be at most {most}");
    report.add(check_required_span("wait", batch.wait));
}

/// Only events are collected, so the job's schedules need not give these parameters.
fn check_collecting_key(job: &JobSpec, key: &str) -> Checked {
    check_run_key("key", key, |field, name| check_trigger_gives(job, field, name))
}

fn check_required_span(field: &str, span: Option<Duration>) -> Checked {
    require!(span.is_some(), field, "is required");
    check_span(field, span, 1)
}
