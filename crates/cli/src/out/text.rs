//! Times, spans, counts and users' text, as people read them.

use duely_proto::time::{MILLI, Micros, SECOND, Timestamp};

const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// This machine's clock, in Unix microseconds.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

pub fn instant(micros: i64) -> jiff::Timestamp {
    let nearest = if micros < 0 { jiff::Timestamp::MIN } else { jiff::Timestamp::MAX };
    jiff::Timestamp::from_microsecond(micros).unwrap_or(nearest)
}

/// A span, to about three figures: `0.42ms`, `1.5s`, `3m12s`, `2d4h`.
pub fn span(micros: i64) -> String {
    let size = micros.saturating_abs();
    let two = |large: i64, large_unit, small: i64, small_unit| match size % large / small {
        0 => format!("{}{large_unit}", size / large),
        rest => format!("{}{large_unit}{rest}{small_unit}", size / large),
    };
    let decimal = |unit: i64, name| {
        let places = if size < 10 * unit { 2 } else { usize::from(size < 100 * unit) };
        let number = format!("{:.places$}", size as f64 / unit as f64);
        let trimmed = number.trim_end_matches('0').trim_end_matches('.');
        format!("{}{name}", if places > 0 { trimmed } else { &number })
    };
    let text = match size {
        ..SECOND => decimal(MILLI, "ms"),
        SECOND..MINUTE => decimal(SECOND, "s"),
        MINUTE..HOUR => two(MINUTE, "m", SECOND, "s"),
        HOUR..DAY => two(HOUR, "h", MINUTE, "m"),
        DAY.. => two(DAY, "d", HOUR, "h"),
    };
    if micros < 0 { format!("-{text}") } else { text }
}

pub fn millis(ms: f64) -> String {
    span((ms * 1000.0).round() as i64)
}

/// `3m12s ago`, `now` or `in 2h`; empty for no time.
pub fn relative(time: Option<Timestamp>) -> String {
    time.map_or_else(String::new, |time| ahead(time.micros().saturating_sub(now())))
}

fn ahead(micros: i64) -> String {
    match (micros.saturating_abs().saturating_add(SECOND / 2) / SECOND * SECOND, micros < 0) {
        (0, _) => "now".into(),
        (size, true) => format!("{} ago", span(size)),
        (size, false) => format!("in {}", span(size)),
    }
}

/// `2026-03-01T02:00:00.000Z (3m ago)`; empty for no time.
pub fn absolute(time: Option<Timestamp>) -> String {
    time.map_or_else(String::new, |at| format!("{:.3} ({})", instant(at.micros()), relative(time)))
}

/// From one time to another; empty unless both are known.
pub fn between(from: Option<Timestamp>, to: Option<Timestamp>) -> String {
    from.zip(to).map_or_else(String::new, |(from, to)| span(to.micros() - from.micros()))
}

/// `1 run`, `2 runs`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `300 bytes`, `1.5 KiB`, `8.0 MiB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        ..1024 => count(bytes, "byte"),
        1024..1_048_576 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1_048_576.0),
    }
}

/// `a=1 b=2`.
pub fn pairs<'a>(map: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    map.into_iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
}

/// Users' text on one line, with nothing that a terminal would obey.
pub fn neutral(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Like [`neutral`], but keeps the lines and their tabs.
pub fn neutral_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(neutral).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// At most `limit` characters, for a column of free text.
pub fn clip(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_are_short() {
        let spans = [0, 420, 20_000, 100_000, 1_500_000, 192 * SECOND, HOUR, 52 * HOUR, -SECOND];
        let words = ["0ms", "0.42ms", "20ms", "100ms", "1.5s", "3m12s", "1h", "2d4h", "-1s"];
        assert_eq!(spans.map(span), words);
        assert_eq!([-400_000, -3_200_000, HOUR - 9].map(ahead), ["now", "3s ago", "in 1h"]);
    }

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(neutral("结算\x1b[2J\r\n\u{202e}"), r"结算\u{1b}[2J\r\n\u{202e}");
        assert_eq!(neutral_lines("a\x07\n\tb"), "a\\u{7}\n\tb");
    }
}
