//! Writes block YAML with one value a line, which keeps diffs small.

use serde_json::Value;

/// The lines of a mapping or a list, indented by this many spaces.
pub(crate) fn emit(value: &Value, indent: usize) -> String {
    let mut out = " ".repeat(indent);
    block(value, indent, &mut out);
    out
}

/// Writes a collection's lines. The first is already indented.
fn block(value: &Value, indent: usize, out: &mut String) {
    let items = value.as_array().into_iter().flatten().map(|item| (None, item));
    let members = value.as_object().into_iter().flatten().map(|(key, item)| (Some(key), item));
    for (index, (key, item)) in items.chain(members).enumerate() {
        if index > 0 {
            pad(indent, out);
        }
        match key {
            // A key of over 1,024 characters needs the explicit form.
            Some(key) if key.len() > 128 => {
                *out += &format!("? {}\n{:indent$}:", scalar(key, false), "");
            }
            Some(key) => *out += &format!("{}:", scalar(key, false)),
            None => out.push('-'),
        }
        match (one_line(item), item) {
            (Some(line), _) => *out += &format!(" {line}\n"),
            (None, Value::String(text)) => literal(text, indent + 2, out),
            (None, _) => {
                out.push(if key.is_some() { '\n' } else { ' ' });
                pad(if key.is_some() { indent + 2 } else { 0 }, out);
                block(item, indent + 2, out);
            }
        }
    }
}

fn pad(indent: usize, out: &mut String) {
    out.extend(std::iter::repeat_n(' ', indent));
}

fn one_line(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if suits_literal(text) => None,
        Value::String(text) => Some(scalar(text, false)),
        Value::Array(items) => {
            let items = items.iter().map(|item| Some(scalar(item.as_str()?, true)));
            let line = format!("[{}]", items.collect::<Option<Vec<_>>>()?.join(", "));
            (line.len() <= 72).then_some(line)
        }
        Value::Object(members) if !members.is_empty() => None,
        _ => Some(value.to_string()),
    }
}

/// Whether the text has several lines, and a `|` block gives it back exactly.
fn suits_literal(text: &str) -> bool {
    let body = text.strip_suffix('\n').unwrap_or(text);
    text.contains('\n')
        && body.starts_with(|c: char| !c.is_whitespace())
        && !body.ends_with(char::is_whitespace)
        && body.chars().all(|c| matches!(c, '\n' | '\t') || is_printable(c))
}

fn literal(text: &str, indent: usize, out: &mut String) {
    *out += if text.ends_with('\n') { " |\n" } else { " |-\n" };
    for line in text.lines() {
        pad(if line.is_empty() { 0 } else { indent }, out);
        *out += line;
        out.push('\n');
    }
}

fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Text with no quotes only where every YAML reader, of version 1.1 too, takes it as that text.
fn scalar(text: &str, in_brackets: bool) -> String {
    const WORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];
    let is_word =
        text.starts_with(|c: char| c.is_alphabetic() || c == '/') || text.starts_with("./");
    // `10m`, `2000/s` and `512MiB`, but not `0xB`.
    let is_quantity = text.starts_with(|c| matches!(c, '1'..='9'))
        && text.ends_with(['s', 'm', 'h', 'd', 'B'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '/');
    let is_plain = (is_word || is_quantity)
        && !WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !(in_brackets && text.contains([',', '[', ']', '{', '}', ':', '?', ' ']));
    if text.chars().all(is_printable) {
        if is_plain {
            return text.to_owned();
        } else if text.contains(['"', '\\']) {
            return format!("'{}'", text.replace('\'', "''"));
        }
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if is_printable(c) => quoted.push(c),
            _ => quoted += &format!("\\u{:04x}", u32::from(c)),
        }
    }
    quoted + "\""
}
