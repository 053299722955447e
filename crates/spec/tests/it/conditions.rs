//! Expressions in a job, and a step's `if` and `when`.

use duely_spec::{parse, validate};

use crate::{job, jobs, refusal, refused_once};

/// `last` comes after `middle`, which comes after `first` and `load-all`, but not after `other`.
fn pipeline(last: &str) -> String {
    format!(
        "name: a\nsteps:\n- {{name: first, sleep: 1s}}\n- {{name: load-all, sleep: 1s}}\n\
         - {{name: middle, sleep: 1s, after: [first, load-all]}}\n- {{name: other, sleep: 1s}}\n\
         - {{name: last, {last}}}\n"
    )
}

#[test]
fn a_triggers_expressions_read_only_the_event() {
    refused_once(&[
        ("trigger: {event: e, if: 'evnt.a'}", "trigger.if: there is no variable `evnt`; did you"),
        ("trigger: {event: e, if: 'params.a == 1'}", "there is no variable `params`"),
        ("trigger: {event: e, if: 'now() > 1'}", "trigger.if: there is no function `now`"),
        ("trigger: {event: e, if: 'event.a + 1'}", "must give true or false"),
        ("trigger: {event: e, if: ''}", "trigger.if: the expression is empty"),
        ("trigger: {event: e, params: {p: ''}}", "trigger.params.p: the expression is empty"),
        ("trigger: {event: e, params: {p: eu}}", "for the text itself, write \"'eu'\""),
    ]);
}

#[test]
fn a_mistake_in_an_expression_has_its_own_line_and_column() {
    for (value, place) in [
        ("event.a && evnt.b", (5, 18)),
        ("\"event.a && evnt.b\"", (5, 19)),
        ("\"\\\"é\\\" == evnt.b\"", (5, 17)),
        ("'''a'' == evnt.b'", (5, 17)),
        (">-\n    event.a &&\n    event.b = 1", (7, 13)),
        ("|\n    event.a\n      && evnt.b", (7, 10)),
        ("event.a ==", (5, 16)),
    ] {
        let text = format!("name: a\nrun: {{shell: x}}\ntrigger:\n  event: e\n  if: {value}\n");
        let errors = parse("f", text.as_bytes()).unwrap_err();
        let found: Vec<_> =
            errors.iter().map(|it| (it.field.as_str(), (it.line, it.column))).collect();
        assert_eq!(found, [("trigger.if", place)], "{value}");
    }
}

#[test]
fn through_the_api_a_mistake_has_its_column_in_the_expression() {
    let mut job = job("trigger: {event: e}");
    job.trigger.as_mut().unwrap().params.insert("p".into(), "event.a + evnt.b".into());
    assert_eq!(
        validate(&job).unwrap_err().to_string(),
        "trigger.params.p: there is no variable `evnt`; did you mean `event`? (column 11 of the \
         expression)"
    );
}

#[test]
fn a_step_reads_the_input_the_parameters_and_the_steps_before_it() {
    let condition = "steps.first.n > 0 && has(steps.middle.n) && steps['load-all'] == input && \
                     params.p == 'x'";
    for does in ["run: {shell: x}", "sleep: 1s", "wait_for: go", "approval: {}"] {
        let step = format!("{does}, after: middle, when: always, if: \"{condition}\"");
        assert_eq!(jobs(&pipeline(&step))[0].steps[4].condition, condition);
    }
}

#[test]
fn a_wrong_branch_is_refused_once_by_field_and_cause() {
    for (step, expected) in [
        ("after: middle, if: steps.other.ok", "if: this step does not come after `other`"),
        ("after: middle, if: steps.last.ok", "if: this step does not come after `last`"),
        ("after: middle, if: steps.frist.ok", "is named `frist`; did you mean `first`?"),
        ("after: middle, if: steps.load-all.ok", "write `steps['load-all']`"),
        ("after: middle, if: 'steps[params.p].ok'", "if: name the step"),
        ("after: middle, if: event.ok", "if: there is no variable `event`"),
        ("if: steps.none.ok", "and this one has no `after`"),
        ("afetr: middle, if: steps.middle.ok, when: failed", "did you mean `after`?"),
        ("when: always", "when: needs `after`"),
        ("after: middle, when: faild", "when: unknown value `faild`; did you mean `failed`?"),
    ] {
        let found = refusal(pipeline(&format!("run: {{shell: x}}, {step}")));
        let is_right = found.contains(" steps[4].") && found.contains(expected);
        assert!(is_right && found.lines().count() == 1, "{step}: {found}");
    }
}
