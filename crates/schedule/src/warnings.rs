//! Expressions that are accepted, but mean something else in the scheduler that they come from.

use crate::cron::{Cron, Dialect};
use crate::grammar::read;

pub(crate) fn warning(text: &str, dialect: Dialect) -> Option<String> {
    let cron = read(text, dialect).ok()?;
    let words: Vec<&str> = text.split_whitespace().collect();
    let other = match dialect {
        Dialect::Unix => return unix_warning(&cron, &words),
        Dialect::Quartz => from_quartz(&words)?,
        Dialect::Spring => return long_step(&words),
    };
    (!cron.has_same_dates(&other.1)).then(|| {
        let why = "Quartz ignores a step after a name, whatever follows a name's third \
                   letter, and all but the first day of a list with `#`";
        compare(&cron, "Quartz", Dialect::Quartz, &other, why)
    })
}

/// An expression to write instead, and its meaning.
type Rewritten = (String, Cron);

fn compare(cron: &Cron, source: &str, dialect: Dialect, other: &Rewritten, why: &str) -> String {
    format!(
        "this fires {}, but in {source} it fires {} ({why}). If that is meant, write {}",
        cron.describe(),
        other.1.describe(),
        dialect.quote(&other.0)
    )
}

fn unix_warning(cron: &Cron, words: &[&str]) -> Option<String> {
    if let Some(other) = from_eventbridge(words) {
        let why = "its six fields start with the minute and end with the year";
        return Some(compare(cron, "Amazon EventBridge", Dialect::Quartz, &other, why));
    }
    // From the end: the day of the week, the month, the day of the month, and the times.
    let mut from_end = words.iter().rev().enumerate();
    if from_end.any(|(at, word)| word.contains('?') && at != 0 && at != 2) {
        return Some(format!(
            "a `?` outside the day fields is read as `*`, so this fires {}. If that is meant, \
             write {}. Amazon EventBridge's expressions go under `quartz`, after a `0` for the second",
            cron.describe(),
            Dialect::Unix.quote(&words.join(" ").replace('?', "*"))
        ));
    }
    let text = words.join(" ");
    let differs = |other: &Rewritten| !cron.has_same_dates(&other.1);
    if let Some(other) = from_quartz(words).filter(differs) {
        let why = "Quartz numbers the days from Sunday as 1, and ignores a step after a name";
        let why = if other.0.eq_ignore_ascii_case(&text) { why.split(',').next()? } else { why };
        let warning = compare(cron, "Quartz", Dialect::Quartz, &other, why);
        return Some(warning + "; if not, write `*` for the `?`");
    }
    let other = read(&text, Dialect::Spring).ok().map(|spring| (text, spring)).filter(differs)?;
    let why = match cron.either_day {
        true => "both day fields must match there",
        false => "its week starts on Monday",
    };
    let keep = if cron.seconds == 1 { "; if not, leave out the seconds" } else { "" };
    Some(compare(cron, "Spring", Dialect::Spring, &other, why) + keep)
}

/// EventBridge has Quartz's fields without the second, and always has the year.
pub(crate) fn from_eventbridge(words: &[&str]) -> Option<Rewritten> {
    let text = (words.len() == 6).then(|| format!("0 {}", words.join(" ")))?;
    read(&text, Dialect::Quartz).ok().map(|cron| (text, cron))
}

/// The expression without the parts that Quartz 2.5 ignores.
fn from_quartz(words: &[&str]) -> Option<Rewritten> {
    let mut fields: Vec<String> = words.iter().map(|word| word.to_ascii_uppercase()).collect();
    for field in fields.get_mut(4..6)? {
        *field = field.split(',').map(part_that_quartz_reads).collect::<Vec<_>>().join(",");
    }
    let cron = read(&fields.join(" "), Dialect::Quartz).ok()?;
    // Quartz refuses a second `#`, so such a list was not written for it.
    if let [_, after] = fields[5].split('#').collect::<Vec<_>>()[..]
        && fields[5].contains(',')
    {
        let first_day = cron.weekdays.iter().position(|&weeks| weeks != 0)? + 1;
        fields[5] = format!("{first_day}#{}", after.get(..1)?);
    }
    let text = fields.join(" ");
    read(&text, Dialect::Quartz).ok().map(|cron| (text, cron))
}

fn part_that_quartz_reads(item: &str) -> &str {
    let is_name = |at: usize| {
        item.get(at..at + 3).is_some_and(|name| name.bytes().all(|c| c.is_ascii_alphabetic()))
    };
    match item.as_bytes().get(3) {
        _ if !is_name(0) => item,
        Some(b'-') if is_name(4) => &item[..7],
        Some(b'-' | b'#') => item,
        Some(b'L') => &item[..4],
        _ => &item[..3],
    }
}

/// Spring takes `*/90`, which its author usually believes to be an interval.
fn long_step(words: &[&str]) -> Option<String> {
    let sizes = words.iter().zip([60, 60, 24, 31, 12, 7]);
    let mut items = sizes.flat_map(|(word, size)| word.split(',').map(move |item| (item, size)));
    let (item, _) = items.find(|(item, size)| {
        item.split_once('/').is_some_and(|(_, step)| step.parse().is_ok_and(|n: u32| n > *size))
    })?;
    Some(format!(
        "the step of `{item}` is longer than its field, so as in Spring only the first value \
         matches; for a longer interval, write for example `every: 90m`"
    ))
}
