//! The forms of values that are not records.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use duely_proto::limits;
use duely_proto::time::{Duration, Micros, SECOND, duration};
use duely_proto::v1::{Lane, Misfire, Mode, Overlap, Rate, WebhookScheme, When};
use serde_json::{Value, json};

use super::record::{Definitions, Form};
use crate::error::{Fault, Faults, clip, suggest};
use crate::units::{format_rate, format_size, parse_rate, parse_size};
use crate::yaml::Node;
use crate::{format_duration, parse_duration};

/// Defines the form of a single value, from a function that reads its text.
macro_rules! scalar {
    ($(#[$doc:meta])* $name:ident: $value:ty, $what:literal, $schema:tt, $read:expr, $write:expr) => {
        $(#[$doc])*
        pub(super) struct $name;

        impl Form for $name {
            type Value = $value;

            fn read(node: &Node, _: &mut Faults) -> Result<$value, Fault> {
                let read: fn(&str) -> Result<$value, String> = $read;
                let text = node.scalar().ok_or_else(|| node.expected($what))?;
                read(text).map_err(|cause| node.location.fault(cause))
            }

            fn write(value: &$value) -> Option<Value> {
                let write: fn(&$value) -> Option<Value> = $write;
                write(value)
            }

            fn schema(_: &mut Definitions) -> Value {
                json!($schema)
            }
        }
    };
}

scalar! {
    /// Exactly what was written, even if YAML would call it a number. It may be empty.
    Exact: String, "text (put text that starts with `{` or `[` in quotes)",
    {"type": ["string", "number", "boolean"]},
    |text| Ok(text.to_owned()),
    |text| Some(json!(text))
}

scalar! {
    /// Text that is unset when it is empty.
    Text: String, "text (put text that starts with `{` or `[` in quotes)",
    {"type": ["string", "number"]},
    |text| Ok(text.to_owned()),
    |text| (!text.is_empty()).then(|| json!(text))
}

scalar! {
    /// It cannot be empty, which in the message would mean that the step waits for none.
    SignalName: String, "a signal's name", {"type": ["string", "number"], "minLength": 1},
    |text| match text {
        "" => Err("a signal's name is required".into()),
        name => Ok(name.to_owned()),
    },
    Text::write
}

scalar! {
    /// CEL. It cannot be empty, which in the message would mean that there is no condition.
    Condition: String, "a condition (put one that starts with `{` or `[` in quotes)",
    {"type": ["string", "boolean"], "minLength": 1},
    |text| match text {
        "" => Err("the expression is empty".into()),
        text => Ok(text.to_owned()),
    },
    Text::write
}

scalar! {
    Method: String, "a method such as POST", {"type": "string", "examples": ["GET", "POST", "PUT"]},
    |text| Ok(text.trim().to_ascii_uppercase()),
    Text::write
}

scalar! {
    /// A count that is unset when it is 0. Writing 0 is refused, since it would not mean "none".
    Count: u32, "a number", {"type": "integer", "minimum": 1},
    |text| integer(text, 1, u32::MAX),
    |count| (*count > 0).then(|| json!(count))
}

scalar! {
    BatchSize: u32, "a number", {"type": "integer", "minimum": 1, "maximum": limits::BATCH_EVENTS},
    |text| integer(text, 1, limits::BATCH_EVENTS),
    Count::write
}

scalar! {
    Natural: u32, "a number", {"type": "integer", "minimum": 0},
    |text| integer(text, 0, u32::MAX),
    |count| Some(json!(count))
}

scalar! {
    Signed: i32, "a number", {"type": "integer"},
    |text| integer(text, i32::MIN, i32::MAX),
    |number| (*number != 0).then(|| json!(number))
}

scalar! {
    /// A count of shards, where 0 is `auto`.
    Shards: u32, "a number or `auto`",
    {"anyOf": [{"type": "integer", "minimum": 1}, {"const": "auto"}]},
    |text| match text.trim().eq_ignore_ascii_case("auto") {
        true => Ok(0),
        false => integer(text, 1, duely_proto::limits::SHARDS).map_err(|cause| cause + ", or `auto`"),
    },
    |count| Some(if *count == 0 { json!("auto") } else { json!(count) })
}

scalar! {
    /// A truth value that is unset when it is false.
    Flag: bool, "true or false", {"type": "boolean"},
    boolean,
    |flag| flag.then(|| json!(true))
}

scalar! {
    Boolean: bool, "true or false", {"type": "boolean"},
    boolean,
    |value| Some(json!(value))
}

scalar! {
    Span: Duration, "a duration such as 90s",
    {"type": "string", "pattern": "^(0|([0-9.]+ *[A-Za-zµ]+ *)+)$", "examples": ["90s", "1h30m"]},
    |text| parse_duration(text).map(duration),
    |span| Some(json!(format_duration(span.micros())))
}

scalar! {
    Pace: Rate, "a rate such as 2000/s",
    {"type": "string", "pattern": "^[0-9]+ */.+$", "examples": ["2000/s", "5/10m"]},
    |text| {
        let (count, per) = parse_rate(text)?;
        Ok(Rate { count, per: (per != SECOND).then(|| duration(per)) })
    },
    |rate| Some(json!(format_rate(rate.count, rate.per.map_or(SECOND, |per| per.micros()))))
}

scalar! {
    Size: u64, "a size such as 512MiB", {"type": ["string", "integer"], "examples": ["512MiB"]},
    parse_size,
    |bytes| (*bytes > 0).then(|| json!(format_size(*bytes)))
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(format!("`{}` is neither true nor false", clip(text))),
    }
}

fn integer<T>(text: &str, least: T, most: T) -> Result<T, String>
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd,
{
    let digits = text.trim().replace('_', "");
    let number = digits.strip_suffix(".0").unwrap_or(&digits).parse().ok();
    (number.filter(|number| least <= *number && *number <= most))
        .ok_or_else(|| format!("`{}` must be a whole number from {least} to {most}", clip(text)))
}

/// A protobuf enumeration, whose values from 1 up have these words.
pub(super) trait Words {
    const WORDS: &[&str];
}

impl Words for Mode {
    const WORDS: &[&str] = &["single", "sharded", "broadcast", "map", "map_reduce"];
}

impl Words for Lane {
    const WORDS: &[&str] = &["batch", "fast"];
}

impl Words for Overlap {
    const WORDS: &[&str] = &["skip", "queue", "allow", "replace"];
}

impl Words for Misfire {
    const WORDS: &[&str] = &["once", "skip", "all"];
}

impl Words for When {
    const WORDS: &[&str] = &["succeeded", "failed", "always"];
}

impl Words for WebhookScheme {
    const WORDS: &[&str] = &["github", "standard"];
}

pub(super) struct Choice<E>(PhantomData<E>);

impl<E: Words> Form for Choice<E> {
    type Value = i32;

    fn read(node: &Node, _: &mut Faults) -> Result<i32, Fault> {
        let expected = || node.expected(&format!("one of {}", E::WORDS.join(", ")));
        let word = node.scalar().ok_or_else(expected)?.trim().replace('-', "_");
        let found = E::WORDS.iter().zip(1..).find(|(known, _)| known.eq_ignore_ascii_case(&word));
        found.map(|(_, number)| number).ok_or_else(|| {
            let hint = suggest(&word, E::WORDS.iter().copied());
            node.location.fault(format!("unknown value `{}`; {hint}", clip(&word)))
        })
    }

    fn write(number: &i32) -> Option<Value> {
        E::WORDS.iter().zip(1..).find(|(_, known)| known == number).map(|(word, _)| json!(word))
    }

    fn schema(_: &mut Definitions) -> Value {
        json!({"enum": E::WORDS})
    }
}

pub(super) struct Optional<F>(PhantomData<F>);

impl<F: Form> Form for Optional<F> {
    type Value = Option<F::Value>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault> {
        F::read(node, faults).map(Some)
    }

    fn write(value: &Self::Value) -> Option<Value> {
        F::write(value.as_ref()?)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        F::schema(definitions)
    }
}

pub(super) struct Boxed<F>(PhantomData<F>);

impl<F: Form> Form for Boxed<F> {
    type Value = Box<F::Value>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault> {
        F::read(node, faults).map(Box::new)
    }

    fn write(value: &Self::Value) -> Option<Value> {
        F::write(value)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        F::schema(definitions)
    }
}

pub(super) struct List<F>(PhantomData<F>);

impl<F: Form<Value: Default>> Form for List<F> {
    type Value = Vec<F::Value>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault> {
        let items = node.list().ok_or_else(|| node.expected("a list such as [a, b]"))?.iter();
        // An item that cannot be read keeps its position, so that later ones keep their numbers.
        let read = |(index, item)| {
            faults.within(format_args!("[{index}]"), |faults| F::read(item, faults))
        };
        Ok(items.enumerate().map(read).map(Option::unwrap_or_default).collect())
    }

    fn write(items: &Self::Value) -> Option<Value> {
        (!items.is_empty()).then(|| items.iter().filter_map(F::write).collect())
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"type": "array", "items": F::schema(definitions)})
    }
}

/// One mapping, or a list of them. A list of one is the same as its item, also in a refusal's path.
pub(super) struct OneOrMore<F>(PhantomData<F>);

impl<F: Form<Value: Default>> Form for OneOrMore<F> {
    type Value = Vec<F::Value>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault> {
        match node.list().unwrap_or(std::slice::from_ref(node)) {
            [only] => F::read(only, faults).map(|item| vec![item]),
            _ => List::<F>::read(node, faults),
        }
    }

    fn write(items: &Self::Value) -> Option<Value> {
        match items.as_slice() {
            [only] => F::write(only),
            _ => List::<F>::write(items),
        }
    }

    fn schema(definitions: &mut Definitions) -> Value {
        let (one, more) = (F::schema(definitions), List::<F>::schema(definitions));
        json!({"anyOf": [one, more]})
    }
}

/// A list of names. A single one needs no brackets.
pub(super) struct Names;

impl Form for Names {
    type Value = Vec<String>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Vec<String>, Fault> {
        node.scalar()
            .map_or_else(|| List::<Exact>::read(node, faults), |name| Ok(vec![name.to_owned()]))
    }

    fn write(names: &Vec<String>) -> Option<Value> {
        List::<Exact>::write(names)
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"anyOf": [List::<Text>::schema(definitions), {"type": "string"}]})
    }
}

/// Any names, each with [`Exact`] text.
pub(super) struct Table;

impl Form for Table {
    type Value = BTreeMap<String, String>;

    fn read(node: &Node, faults: &mut Faults) -> Result<Self::Value, Fault> {
        let entries = node.map().ok_or_else(|| node.expected("a mapping such as {name: value}"))?;
        let pairs = entries.iter().map(|entry| {
            let text = faults.within(&entry.key, |faults| Exact::read(&entry.value, faults));
            (entry.key.to_string(), text.unwrap_or_default())
        });
        Ok(pairs.collect())
    }

    fn write(table: &Self::Value) -> Option<Value> {
        (!table.is_empty()).then(|| json!(table))
    }

    fn schema(definitions: &mut Definitions) -> Value {
        json!({"type": "object", "additionalProperties": Exact::schema(definitions)})
    }
}
