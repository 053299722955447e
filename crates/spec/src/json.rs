//! JSON that is never read into floating point, so that its numbers keep their digits.

use serde_json::value::RawValue;

/// A string stands for itself, and any other value for its JSON, with no space between the tokens.
pub fn text(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| compact(value))
}

/// The value on one line, with no space between its tokens.
fn compact(value: &RawValue) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let mut text = value.get().to_owned();
    text.retain(|c| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    });
    text
}
