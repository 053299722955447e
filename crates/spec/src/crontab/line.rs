//! The syntax of one line of a crontab, as Vixie cron and its descendants read it.

use duely_schedule::{Cron, Dialect};

use crate::error::clip;

pub(super) enum Line<'a> {
    Blank,
    Comment(&'a str),
    Setting {
        name: &'a str,
        value: &'a str,
    },
    /// `times` is five fields or a macro; `rest` is the command, with or without a user before it.
    Entry {
        times: Vec<&'a str>,
        rest: &'a str,
    },
}

pub(super) fn read(line: &str) -> Result<Line<'_>, String> {
    let line = line.trim();
    if line.is_empty() {
        return Ok(Line::Blank);
    }
    if let Some(comment) = line.strip_prefix('#') {
        return Ok(Line::Comment(comment.trim_start_matches('#').trim()));
    }
    if let Some((name, value)) = line.split_once('=')
        && !name.trim_end().contains(char::is_whitespace)
    {
        return Ok(Line::Setting { name: unquote(name), value: unquote(value) });
    }
    // A leading `-` only keeps cronie from logging the job.
    let mut rest = line.strip_prefix('-').unwrap_or(line);
    if !rest.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '*' | '@' | '~')) {
        return Err(format!("`{}` is neither NAME=value nor five times and a command", clip(line)));
    }
    let mut times = Vec::new();
    for _ in 0..if rest.starts_with('@') { 1 } else { 5 } {
        let field;
        (field, rest) = first_word(rest);
        times.push(field);
    }
    if rest.is_empty() {
        return Err("expected five times, or a macro such as @daily, and then a command".to_owned());
    }
    Ok(Line::Entry { times, rest })
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

/// Splits at each `%` that has no backslash: the command, and then the lines of its input.
pub(super) fn split_at_percent(text: &str) -> (String, Vec<String>) {
    let (mut parts, mut part) = (Vec::new(), String::new());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            '%' => parts.push(std::mem::take(&mut part)),
            '\\' => match chars.next() {
                Some('%') => part.push('%'),
                other => part.extend(['\\'].into_iter().chain(other)),
            },
            _ => part.push(c),
        }
    }
    if parts.is_empty() || !part.is_empty() {
        parts.push(part);
    }
    (parts.remove(0), parts)
}

/// Rewrites what cron takes and Duely refuses: a step that is longer than its field, which matches
/// the first value only, and a random range `a~b`, which becomes `a`.
pub(super) fn plain_times(times: &[&str]) -> String {
    const FIELDS: [(&str, u32); 5] = [("0", 60), ("0", 24), ("1", 31), ("1", 12), ("0", 7)];
    let fields = times.iter().zip(FIELDS).map(|(field, (least, size))| {
        let items = field.split(',').map(|item| {
            let (range, step) = item.split_once('/').unwrap_or((item, ""));
            let first = range.split(['-', '~', '*']).next().filter(|first| !first.is_empty());
            let is_long = step.parse::<u32>().is_ok_and(|step| step > size);
            match range {
                // The `*` has to stay: it decides how the two day fields combine.
                "*" if is_long => format!("*/{size}"),
                "~" if !step.is_empty() && !is_long => format!("*/{step}"),
                _ if is_long || (range.contains('~') && step.is_empty()) => {
                    first.unwrap_or(least).to_owned()
                }
                _ => item.replace('~', "-"),
            }
        });
        items.collect::<Vec<_>>().join(",")
    });
    fields.collect::<Vec<_>>().join(" ")
}

/// Whether a word after the five times is one more: a day of the week or a year.
pub(super) fn is_time(word: &str) -> bool {
    let is_weekday = || Cron::parse(&format!("* * * * {word}"), Dialect::Unix).is_ok();
    let is_year = || Cron::parse(&format!("* * * * * ? {word}"), Dialect::Quartz).is_ok();
    word.starts_with(['*', '?']) || (!word.starts_with('/') && (is_weekday() || is_year()))
}

/// A range such as `22-2`, which goes round the end of its field.
pub(super) fn wrapping_range<'a>(times: &[&'a str]) -> Option<&'a str> {
    times.iter().flat_map(|field| field.split([',', '/'])).find(|item| {
        let bounds =
            item.split_once('-').map(|(low, high)| (low.parse::<u8>(), high.parse::<u8>()));
        matches!(bounds, Some((Ok(low), Ok(high))) if high < low)
    })
}

/// Takes the flags of cronie and the BSDs off a command, and says whether `-s` was among them: it
/// keeps a line from running twice at once. `-n` and `-q` only turn mail or logging off.
pub(super) fn take_flags(command: &mut &str) -> Result<bool, String> {
    let mut is_single = false;
    while command.starts_with('-') {
        let (flags, rest) = first_word(command);
        if flags.len() == 1 || !flags[1..].chars().all(|flag| matches!(flag, 'n' | 'q' | 's')) {
            let flags = clip(flags);
            return Err(format!("`{flags}` is neither a command nor one of cron's -n, -q and -s"));
        }
        is_single |= flags.contains('s');
        *command = rest;
    }
    Ok(is_single)
}
