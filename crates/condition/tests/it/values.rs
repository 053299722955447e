//! What expressions come to.

use std::collections::BTreeMap;

use duely_condition::{Expression, Variables};

use crate::{holds, parsed, text};

const PUSH: &str = r#"{
    "ref": "refs/heads/main", "forced": false, "before": null, "size": 2, "load-time": 0.5,
    "commits": [{"files": ["src/a.rs"]}, {"files": ["docs/a.md", "README"]}]
}"#;

#[test]
fn conditions_read_json() {
    for (condition, expected) in [
        ("event.ref == 'refs/heads/main' && !event.forced", true),
        ("event.ref.startsWith('refs/tags/') || event.size > 2", false),
        ("event.before == null && event['load-time'] < 1", true),
        ("has(event.ref) && !has(event.pusher) && !has(event.before.id)", true),
        ("'ref' in event && event.size in [1, 2]", true),
        ("event.commits.exists(c, c.files.exists(f, f.endsWith('.md')))", true),
        ("event.commits.all(c, size(c.files) == 1)", false),
        ("event.commits.exists_one(c, c.files.size() == 2)", true),
        ("event.commits.filter(c, 'README' in c.files).map(c, c.files[0]) == ['docs/a.md']", true),
        ("event.ref.matches('^refs/heads/(main|release-[0-9]+)$')", true),
        ("matches(event.ref, '^main')", false),
        ("type(event.ref) == string && type(event.size) == int", true),
        ("event.forced ? event.nothing : true", true),
        ("event.nothing || true", true),
    ] {
        assert_eq!(holds(condition, PUSH), Ok(expected), "{condition}");
    }
}

#[test]
fn integers_stay_exact_and_mix_with_doubles() {
    for (condition, json) in [
        ("event == 9007199254740993 && event != 9007199254740992", "9007199254740993"),
        ("event == 18446744073709551615u && event > 9223372036854775807", "18446744073709551615"),
        ("event == 100 && event >= 100 && event < 100.5 && event in [100]", "100.0"),
        ("event == 100.0 && event > 99.5", "100"),
        ("event * 1.5 == 15 && 1.5 * event == 15 && event / 4 == 2", "10"),
        ("event * 2 == 21", "10.5"),
        ("event == 0.12345678901234567", "0.12345678901234567"),
    ] {
        assert_eq!(holds(condition, json), Ok(true), "{condition} of {json}");
    }
}

#[test]
fn a_parameter_is_a_string_as_it_is_or_else_json() {
    for (expression, json, expected) in [
        ("event", r#""a \"b\" é""#, r#"a "b" é"#),
        ("event.id", r#"{"id": 9007199254740993}"#, "9007199254740993"),
        ("event", "18446744073709551615", "18446744073709551615"),
        ("event", r#"{"b": [1.5, true], "a": null}"#, r#"{"a":null,"b":[1.5,true]}"#),
        ("event", "", "null"),
        ("event", "not JSON", "not JSON"),
        ("'order-' + string(event + 1)", "41", "order-42"),
        ("event.ref.split('/')[2].upperAscii()", PUSH, "MAIN"),
        ("event.ref.substring(11)", PUSH, "main"),
        ("{'n': event.size}.n", PUSH, "2"),
    ] {
        assert_eq!(text(expression, json).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn a_loop_takes_a_maps_keys_in_order() {
    let json = r#"{"f": 0, "c": 0, "h": 0, "a": 0, "e": 0, "b": 0, "g": 0, "d": 0}"#;
    let keys = text("event.map(key, key)", json);
    assert_eq!(keys.as_deref(), Ok(r#"["a","b","c","d","e","f","g","h"]"#));
}

#[test]
fn strings_stay_strings() {
    let mut variables = Variables::default();
    variables.add_strings("params", &BTreeMap::from([("n".to_owned(), "007".to_owned())]));
    assert_eq!(parsed("params.n == '007' && int(params.n) == 7").holds(&variables), Ok(true));
}

#[test]
fn a_failure_is_short_and_names_its_cause() {
    for (condition, cause) in [
        ("event.pusher.name == 'a'", "`event` has no field `pusher`"),
        ("event.commits[0].author == 'a'", "`event.commits[0]` has no field `author`"),
        ("event.commits[2] == 1", "`event.commits` has no element 2"),
        ("event.commits[0.5] == 1", "`event.commits` has no element 0.5"),
        ("event.before.id == 1", "`event.before` is null, so it has no field `id`"),
        ("event.ref > 1", "`>` cannot take a string and an int"),
        ("event + 1 == 2", "`+` cannot take a map and an int"),
        ("size(event.size) == 1", "`size` cannot take an int"),
        ("event.size.contains('a')", "`contains` cannot take an int and a string"),
        ("event.size.all(x, x)", "`event.size` is an int, and a loop needs a list or a map"),
        ("event.size / 0 == 1", "it divides by zero"),
        ("event.size * 9223372036854775807 > 0", "the result does not fit in a 64-bit integer"),
        ("event.ref", "it gives a string, not true or false"),
        ("other == 1", "there is no variable `other`"),
    ] {
        assert_eq!(holds(condition, PUSH), Err(cause.to_owned()), "{condition}");
    }
    assert_eq!(text("1.0 / 0.0", ""), Err("it gives inf, which JSON cannot hold".to_owned()));
}

#[test]
fn json_that_nests_too_deep_is_not_taken_for_a_string() {
    let deep = "[".repeat(10_000) + &"]".repeat(10_000);
    let cause = holds("event == 'a'", &deep).unwrap_err();
    assert!(cause.starts_with("`event` cannot be read: recursion limit"), "{cause}");
    assert_eq!(holds("true", &deep), Ok(true));
}

#[test]
fn an_expression_tells_what_it_reads() {
    fn is_shared<T: Send + Sync>(_: &T) {}
    let expression: Expression = parsed("steps.a.n > steps['b-c'] && input.all(steps, steps.z)");
    is_shared(&expression);
    let found: Vec<_> = (expression.references().iter())
        .map(|it| (it.variable.as_str(), it.field.as_deref(), it.column))
        .collect();
    assert_eq!(found, [("steps", Some("a"), 1), ("steps", Some("b-c"), 13), ("input", None, 29)]);
    assert!(expression.may_read("steps", Some("a")) && expression.may_read("steps", None));
    assert!(expression.may_read("input", Some("any")));
    assert!(!expression.may_read("steps", Some("z")) && !expression.may_read("params", None));
}
