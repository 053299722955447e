//! Limits by key, and the parameters that templates need.

use duely_spec::{diff, to_yaml};

use crate::{job, refused_once, warned};

#[test]
fn a_limit_with_no_key_is_the_plain_form() {
    let plain = job("concurrency: 2, rate: 5/m");
    assert_eq!(job("concurrency: {limit: 2}, rate: {limit: 5/m}"), plain);
    assert!(to_yaml(&plain).ends_with("concurrency: 2\nrate: 5/m\n"));
    let keyed = job("concurrency: {limit: 2, key: '{c}'}, rate: 5/m");
    assert_eq!((keyed.concurrency, keyed.concurrency_key.as_str()), (2, "{c}"));
    let changes = diff(Some(&plain), Some(&keyed));
    assert!(changes.contains("-concurrency: 2\n+concurrency:\n+  limit: 2\n"), "{changes}");
}

#[test]
fn a_wrong_key_is_refused_once_by_field_and_cause() {
    refused_once(&[
        ("concurrency: {key: '{c}'}", "concurrency.limit: is required with `key`"),
        ("concurrency: {limit: 0, key: '{c}'}", "concurrency.limit: `0` must be a whole number"),
        (
            "concurrency: {max: 2, key: '{c}'}",
            "concurrency.max: unknown field; did you mean `limit`",
        ),
        ("concurrency: {limit: 2, key: {c}}", "concurrency.key: expected text (put text that"),
        ("concurrency: [2]", "concurrency: expected a number, or a mapping"),
        ("rate: {key: '{c}'}", "rate.limit: is required with `key`"),
        ("rate: {limit: 0/s, key: '{c}'}", "rate: must allow at least one start"),
        ("rate: {limit: 1/s, key: 'a{c'}", "rate.key: a brace has no partner"),
        ("mode: map, fair: '{item.c}'", "fair: `{item.c}` cannot stand here"),
    ]);
}

#[test]
fn a_template_that_a_schedule_or_a_trigger_could_never_fill_is_refused() {
    refused_once(&[
        ("schedule: {every: 1h}, fair: '{c}'", "fair: a schedule gives no parameters, so `c`"),
        ("schedule: {every: 1h, params: {d: 1}}, lock: '{c}'", "`schedule.params` has no `c`"),
        (
            "schedules: [{every: 1h, params: {c: 1}}, {every: 2h}], required_params: [c]",
            "required_params[0]: `schedules[1].params` has no `c`",
        ),
        ("schedule: {every: 1h}, needs: [{job: b, same: '{c}'}]", "needs[0].same: a schedule"),
        ("trigger: {event: e}, required_params: [c]", "the trigger gives no parameter `c`"),
        ("trigger: {event: e}, rate: {limit: 1/s, key: '{c}'}", "rate.key: the trigger gives no"),
        ("trigger: {event: e, debounce: {key: '{c}', quiet: 1s}}", "debounce.key: the trigger"),
        (
            "schedule: {every: 1h, params: {c: 1}}, trigger: {event: e}, limit: '{c}'",
            "limit: the trigger gives no parameter `c`",
        ),
    ]);
    for source in [
        "priority: 1",
        "schedule: {every: 1h}, trigger: {event: e}, params: {c: 1}",
        "schedule: {every: 1h, params: {c: 1}}, trigger: {event: e, params: {c: event.c}}",
        "trigger: {job: b}",
    ] {
        assert_eq!(job(&format!("{source}, fair: '{{c}}', required_params: [c]")).fair, "{c}");
    }
    // A schedule's runs are not collected, so they need no key.
    let trigger = "{event: e, params: {c: event.c}, batch: {key: '{c}', size: 2, wait: 1s}}";
    assert!(job(&format!("schedule: {{every: 1h}}, trigger: {trigger}")).trigger.is_some());
}

#[test]
fn a_key_with_no_parameter_is_warned_of() {
    assert!(warned("fair: customer").starts_with("fair: `customer` names no parameter"));
    let debounce = "trigger: {event: e, debounce: {key: event.id, quiet: 1s}}";
    assert!(warned(debounce).starts_with("trigger.debounce.key: `event.id` names no parameter"));
    assert_eq!(warned("fair: 'team/{c}', concurrency: 2"), "");
}
