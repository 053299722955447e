//! Numbers, times and long texts, as they stand in sentences.

use duely_proto::v1::Explanation;

use crate::time::{Span, Time};

/// A span: to the second, or to the millisecond when it is shorter.
pub(crate) fn span(span: Span) -> String {
    let unit = if span >= Span::secs(1) { Span::secs(1) } else { Span::millis(1) };
    span.max(Span::ZERO).truncated(unit).to_string()
}

/// A time, to the second.
pub(crate) fn moment(time: Time) -> String {
    time.rounded_down(Span::secs(1)).to_string()
}

/// "1 task", "2 tasks".
pub(crate) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The text in at most `limit` bytes. One that had to be cut ends in "...".
pub(crate) fn shortened(text: &str, limit: usize) -> String {
    const MARK: &str = "...";
    match text.len() <= limit {
        true => text.into(),
        false => format!("{}{MARK}", &text[..text.floor_char_boundary(limit - MARK.len())]),
    }
}

/// A note in brackets, to follow other words.
pub(crate) fn with_note(note: &str) -> String {
    if note.is_empty() { String::new() } else { format!(" ({note})") }
}

/// An answer of `duely why`. Scripts match on the cause, so a released one never changes.
pub(crate) fn because(cause: &str, sentence: String, advice: impl Into<String>) -> Explanation {
    Explanation { cause: cause.into(), sentence, advice: advice.into(), run: String::new() }
}
