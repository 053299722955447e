//! What is refused before anything is worked out.

use duely_condition::{Error, Expression, limits};
use proptest::prelude::*;

use crate::{event, parsed};

#[test]
fn a_mistake_has_its_column() {
    for (text, column, cause) in [
        ("event.a = 1", 9, "compare with `==`"),
        ("event.a ==", 11, "ends too early"),
        ("event.a > > 1", 11, "`>` is not expected"),
        ("event.a and event.b", 9, "write `&&`"),
        ("event.a == 'b", 12, "not closed"),
        ("'é' == event.a &&\n  # b", 21, "`#` is not expected"),
        ("  ", 1, "empty"),
        ("'é' < now()", 7, "there is no function `now`"),
        ("event.a.replace('a', 'b') == ''", 9, "there is no function `replace`"),
        ("startsWith(event.a, 'b')", 1, "is called as `text.startsWith(part)`"),
        ("event.exists(x)", 7, "is called as `list.exists(x, condition)`"),
        ("event.matches('(a')", 15, "`(a` is not a valid pattern"),
        ("event.matches('(a{999}){999}')", 15, "size limit"),
        ("Order{id: 1} == event", 6, "`{` is not expected"),
    ] {
        let error = Expression::parse(text).unwrap_err();
        assert!(error.column == column && error.cause.contains(cause), "{text}: {error}");
        assert_eq!(Error::column_in(&format!("if: {error}")), Some(column));
    }
}

#[test]
fn an_expression_past_a_limit_is_refused() {
    for (text, cause) in [
        (format!("'{}'", "a".repeat(limits::LENGTH)), "the limit is 4096"),
        (format!("{}1{}", "(".repeat(2000), ")".repeat(2000)), "nest more than 32 deep"),
        (format!("{}1{}", "[".repeat(33), "]".repeat(33)), "nest more than 32 deep"),
        (format!("1{}", "+1".repeat(2000)), "nest more than 32 deep"),
        (format!("event{}", ".a".repeat(2000)), "nest more than 32 deep"),
        ("event.all(a, a.all(b, b.all(c, c.all(d, d))))".to_owned(), "loops nest more than 3"),
    ] {
        let error = Expression::parse(&text).unwrap_err();
        assert!(error.cause.contains(cause), "{}: {error}", &text[..20]);
    }
}

#[test]
fn the_deepest_expression_needs_no_large_stack() {
    let (open, close) = ("[".repeat(limits::DEPTH), "]".repeat(limits::DEPTH));
    let data = "[".repeat(120) + &"]".repeat(120);
    let expected = format!("{open}{data}{close}");
    let variables = event(&data);
    let work = || parsed(&format!("{open}event{close}")).text(&variables);
    let text = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 10);
        thread.spawn_scoped(scope, work).unwrap().join().unwrap()
    });
    assert_eq!(text, Ok(expected));
}

#[test]
fn some_forms_are_never_conditions() {
    for text in ["'event.a == 1'", "1", "event.a + 1", "[event.a]", "event.filter(x, x)"] {
        assert!(!parsed(text).can_be_bool(), "{text}");
    }
    for text in ["true", "event", "event.a", "!event.a", "event.exists_one(x, x)"] {
        assert!(parsed(text).can_be_bool(), "{text}");
    }
}

const TOKENS: &[&str] = &[
    "event",
    ".a",
    ".b",
    "x",
    "1",
    "-1",
    "0.5",
    "2u",
    "'é'",
    "b'a'",
    "null",
    "true",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ":",
    "?",
    "+",
    "-",
    "*",
    "%",
    "==",
    "<",
    " in ",
    "&&",
    "||",
    "!",
    ".map(x,",
    ".all(x,",
    "has(",
    "size(",
    "int(",
    ".split(",
    ".matches(",
    "'",
    "\\",
    "\n",
    "é",
];

proptest! {
    #[test]
    fn any_text_is_refused_within_itself_or_worked_out(
        tokens in prop::collection::vec(prop::sample::select(TOKENS), 1..8),
    ) {
        let text = tokens.concat();
        match Expression::parse(&text) {
            Err(error) => prop_assert!((1..=text.chars().count() + 1).contains(&error.column)),
            Ok(expression) => {
                let cause = expression.text(&event(r#"{"a": [1, "b"], "b": {"a": 2}}"#)).err();
                prop_assert!(cause.is_none_or(|cause| !cause.contains("evaluator failed")));
            }
        }
    }
}
