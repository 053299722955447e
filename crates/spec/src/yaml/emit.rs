//! Writes YAML with one value a line, which keeps diffs small.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, FlowSeq};

use super::typed::plain;

/// The longest list of texts that goes on one line, in bytes.
const SHORT_LIST: usize = 72;

/// The lines of a mapping or a list, indented by this many spaces.
pub(crate) fn emit(value: &Value, indent: usize) -> String {
    let options = serde_saphyr::ser_options! {
        compact_list_indent: false,
        // A long command stays on its line.
        folded_wrap_chars: usize::MAX,
    };
    let text = serde_saphyr::to_string_with_options(&Styled(value), options)
        .expect("any JSON value can be written as YAML");
    let indented = |line| format!("{:1$}{line}", "", if line == "\n" { 0 } else { indent });
    text.split_inclusive('\n').map(indented).collect()
}

/// A value, in the style that the manual's examples have.
struct Styled<'a>(&'a Value);

impl Serialize for Styled<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if is_expression(text) || plain(text).is_some() => {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) if is_short(items) => {
                FlowSeq(items.iter().map(FlowItem).collect::<Vec<_>>()).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Styled)),
            Value::Object(members) => {
                serializer.collect_map(members.iter().map(|(key, value)| (key, Styled(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

/// An item of a list in brackets, where YAML 1.1 takes any bare `?` for the start of a key.
struct FlowItem<'a>(&'a Value);

impl Serialize for FlowItem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains('?') || plain(text).is_some() => {
                DoubleQuoted(text).serialize(serializer)
            }
            other => other.serialize(serializer),
        }
    }
}

/// A cron expression gets quotes, so that an edit which puts `*` first leaves valid YAML.
fn is_expression(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit()) && text.contains(' ') && !text.contains('\n')
}

fn is_short(items: &[Value]) -> bool {
    let lines = items.iter().map(|item| item.as_str().filter(|text| !text.contains('\n')));
    let lengths = lines.map(|line| Some(line?.len() + ", ".len()));
    lengths.sum::<Option<usize>>().is_some_and(|length| length <= SHORT_LIST)
}
