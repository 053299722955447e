//! Numbers, times and long texts, as they stand in sentences.

use duely_proto::time::SECOND;

/// A span: to the second, or to the millisecond when it is shorter.
pub(crate) fn span(micros: i64) -> String {
    let unit = if micros >= SECOND { SECOND } else { 1000 };
    duely_spec::format_duration(micros.max(0) / unit * unit)
}

/// A time, to the second.
pub(crate) fn moment(micros: i64) -> String {
    duely_spec::format_time(micros / SECOND * SECOND)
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
