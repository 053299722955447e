//! A tree as the JSON that kubectl makes of it. That is YAML 1.1: `0644` is octal and `yes` is true.

use serde_json::{Number, Value};

use super::node::{Kind, Node};

/// The keys are sorted, so that equal trees give equal text.
pub(crate) fn typed(node: &Node) -> Value {
    match &node.kind {
        _ if node.is_null() => Value::Null,
        Kind::Plain(text) => plain(text).unwrap_or_else(|| Value::from(&**text)),
        Kind::Quoted(text) => Value::from(&**text),
        Kind::List(items) => items.iter().map(typed).collect(),
        Kind::Map(entries) => {
            let mut entries = Vec::from_iter(entries.iter());
            entries.sort_by_key(|entry| &entry.key);
            entries.into_iter().map(|entry| (&*entry.key, typed(&entry.value))).collect()
        }
    }
}

/// The truth value or the number that the text means when it has no quotes.
pub(crate) fn plain(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Some(true.into())
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).map(Value::Number)
        }
        _ => None,
    }
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
    Number::from_i128(if text.starts_with('-') { -i128::from(size) } else { size.into() })
}

fn float(text: &str) -> Option<Number> {
    let number: f64 = text.parse().ok()?;
    // Kubernetes takes no `1000.0` for a count.
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    if is_whole { Some((number as i64).into()) } else { Number::from_f64(number) }
}
