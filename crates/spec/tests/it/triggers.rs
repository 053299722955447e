//! `trigger`, `needs` and `deadline`.

use duely_proto::v1::{JobTrigger, Webhook, job_trigger};
use duely_spec::{validate, validate_event_name};

use crate::{job, jobs, refusal, refused_once, warned};

#[test]
fn a_wrong_trigger_is_refused_once_by_field_and_cause() {
    refused_once(&[
        ("trigger: {}", "trigger: needs one of event, webhook, kafka, job"),
        ("trigger: paid", "trigger: expected a mapping such as {event:"),
        ("trigger: {event: e, job: b}", "trigger.job: cannot go with `event`"),
        ("trigger: {event: ''}", "trigger.event: a name is required"),
        ("trigger: {event: a/b}", "trigger.event: `a/b` is not a valid name"),
        ("trigger: {topic: t}", "did you mean `kafka: {topic: ...}`?"),
        ("trigger: {kafka: {}}", "trigger.kafka.topic: a name is required"),
        ("trigger: {job: a}", "trigger.job: a job that triggers itself"),
        ("trigger: {webhook: {secret: S}}", "trigger.webhook.scheme: is required"),
        ("trigger: {webhook: {scheme: gitub, secret: S}}", "did you mean `github`?"),
        ("trigger: {webhook: {scheme: github}}", "trigger.webhook.secret: must be the name"),
        ("trigger: {event: e, params: {'a b': event}}", "trigger.params.a b: `a b` is not a"),
        ("trigger: {event: e, debounce: {}}", "trigger.debounce.quiet: is required"),
        ("trigger: {event: e, debounce: {quiet: soon}}", "trigger.debounce.quiet: `soon` is not"),
        ("trigger: {event: e, debounce: {quiet: 0s}}", "quiet: must be more than zero"),
        ("trigger: {event: e, debounce: {quiet: 2m, max: 1m}}", "max: is less than `quiet`"),
        ("trigger: {event: e, batch: {wait: 1s}}", "trigger.batch.size: is required"),
        ("trigger: {event: e, batch: {size: 2}}", "trigger.batch.wait: is required"),
        ("trigger: {event: e, batch: {size: 10001, wait: 1s}}", "from 1 to 10000"),
        (
            "trigger: {event: e, debounce: {quiet: 1s}, batch: {size: 2, wait: 1s}}",
            "trigger.batch: a trigger has `debounce` or `batch`, not both",
        ),
    ]);
    assert_eq!(validate_event_name("name", "order.paid-2_b"), Ok(()));
}

#[test]
fn a_secret_that_is_pasted_in_is_refused_and_not_repeated() {
    for secret in ["whsec_c2VjcmV0", "../c2VjcmV0"] {
        let webhook = format!("{{scheme: standard, secret: {secret}}}");
        let found =
            refusal(format!("{{name: a, run: {{shell: x}}, trigger: {{webhook: {webhook}}}}}"));
        assert!(
            found.contains("never the secret itself") && !found.contains("c2VjcmV0"),
            "{found}"
        );
    }
}

#[test]
fn a_scheme_from_a_later_release_is_refused() {
    let mut job = job("");
    let source = Some(job_trigger::Source::Webhook(Webhook { scheme: 9, secret: "S".into() }));
    job.trigger = Some(Box::new(JobTrigger { source, ..JobTrigger::default() }));
    assert_eq!(validate(&job).unwrap_err().field, "trigger.webhook.scheme");
}

#[test]
fn a_wrong_need_or_deadline_is_refused_once_by_field_and_cause() {
    refused_once(&[
        ("needs: b, needs_timeout: 1h", "needs: expected a list"),
        ("needs: [b, a]", "needs[1].job: a job cannot need itself"),
        ("needs: [{same: day}]", "needs[0].job: a name is required"),
        ("needs: [b, {job: b, same: Day}]", "needs[1].job: `b` is listed twice"),
        ("needs: [{job: b, same: week}]", "needs[0].same: unknown value `week`"),
        ("needs: [{job: b, same: '{p}{q}'}]", "needs[0].same: unknown value"),
        ("needs: [{job: b, same: '{item}'}]", "needs[0].same: `{item}` cannot stand here"),
        ("needs: [{job: b, same: {p}}]", "needs[0].same: expected text (put text that"),
        ("needs_timeout: 1h", "needs_timeout: the job has no `needs`"),
        ("needs: [b], needs_timeout: 0s", "needs_timeout: must be more than zero"),
        ("depends_on: [b]", "did you mean `needs`?"),
        ("on_late: {job: b}", "on_late: needs `deadline`"),
        ("on_late: {job: b}, deadline: noon", "deadline: `noon` is not a duration"),
        ("on_late: {job: a}, deadline: 1h", "on_late.job: a job that follows itself"),
    ]);
    assert_eq!(job("needs: [b]"), job("needs: [{job: b}]"));
    assert_eq!(job("needs: [b, {job: b, same: '{p}'}]").needs.len(), 2);
}

#[test]
fn needing_an_instant_with_no_schedule_is_warned_of() {
    let needs = "needs: [{job: b, same: instant}]";
    assert!(warned(needs).starts_with("needs[0].same: the job has no schedule"));
    assert_eq!(warned(&format!("{needs}, schedules: [{{every: 1h}}]")), "");
}

#[test]
fn a_default_never_makes_a_job_name_itself() {
    let merged = jobs(
        "
defaults: {run: {shell: x}, needs: [first], needs_timeout: 1h, trigger: {job: first}, on_late: {job: first}}
jobs: [{name: first}, {name: b, deadline: 2h}, {name: c, needs: null}]
",
    );
    let expected = jobs(
        "
- {name: first, run: {shell: x}}
- {name: b, run: {shell: x}, needs: [first], needs_timeout: 1h, trigger: {job: first}, deadline: 2h, on_late: {job: first}}
- {name: c, run: {shell: x}, trigger: {job: first}}
",
    );
    assert_eq!(merged, expected);
}
