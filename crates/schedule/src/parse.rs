//! Parsing, with refusals that recognise other schedulers' syntax and common slips.
//!
//! The grammar alone would blame the first field that it cannot read, which is seldom the cause.

use crate::cron::{Cron, Dialect};
use crate::error::Error;
use crate::grammar::{MAX_LENGTH, read};
use crate::warnings::from_eventbridge;
use crate::zone::Zone;

pub(crate) fn parse(text: &str, dialect: Dialect) -> Result<Cron, Error> {
    read(text, dialect).map_err(|error| {
        if text.len() > MAX_LENGTH {
            return error;
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        let cause = stray_character(text)
            .or_else(|| eventbridge(&words))
            .or_else(|| extra_words(&words, dialect))
            .or_else(|| jenkins(&words))
            .or_else(|| other_syntax(&words))
            .or_else(|| stray_space(&words))
            .or_else(|| other_dialect(text, dialect, &error));
        cause.map_or(error, Error::Form)
    })
}

/// Word processors and web pages replace dashes and quotes with ones that look the same.
fn stray_character(text: &str) -> Option<String> {
    let is_stray = |c: &char| match c.is_ascii() {
        true => matches!(c, '"' | '\'' | '`'),
        false => !c.is_alphabetic() && !c.is_whitespace(),
    };
    let stray = text.chars().find(is_stray)?;
    Some(match stray {
        '"' | '\'' | '`' | '\u{2018}'..='\u{201f}' => {
            format!("the quotation mark {stray} is part of the expression; remove it")
        }
        _ => format!(
            "`{}` (U+{:04X}) is not an ASCII character; remove it, or type the plain one",
            stray.escape_debug(),
            u32::from(stray)
        ),
    })
}

fn eventbridge(words: &[&str]) -> Option<String> {
    let text = words.join(" ");
    let call = text.strip_suffix(')').and_then(|call| call.split_once('('));
    let call = call.map(|(name, inside)| (name.trim().to_ascii_lowercase(), inside.trim()));
    let instead = match call.as_ref().map(|(name, inside)| (name.as_str(), *inside)) {
        Some(("rate", period)) => match period.split_once(' ') {
            Some((count, unit)) if unit.starts_with(['m', 'h', 'd']) => {
                format!("`every: {count}{}`", &unit[..1])
            }
            _ => "a fixed rate as `every: 5m`".to_owned(),
        },
        Some(("at", time)) => format!("`at: {time}`"),
        Some(("cron", fields)) => Dialect::Quartz.quote(&format!("0 {fields}")),
        _ => Dialect::Quartz.quote(&from_eventbridge(words)?.0),
    };
    Some(format!("this is the syntax of Amazon EventBridge; write {instead}"))
}

/// A comment, a zone or a command beside the fields.
fn extra_words(words: &[&str], dialect: Dialect) -> Option<String> {
    if let Some(at) = words.iter().position(|word| word.starts_with('#') || word.starts_with("//"))
    {
        let rest = dialect.quote(&words[..at].join(" "));
        return Some(format!("a comment is part of the expression; write {rest}"));
    }
    let fields = if words.first()?.starts_with('@') { 1 } else { 5 };
    if words.len() <= fields {
        return None;
    }
    let (last, before) = words.split_last()?;
    for (word, rest) in [(*last, before), (words[0], &words[1..])] {
        let name = word.rsplit('=').next()?.trim_matches(['(', ')', '[', ']']);
        let offset = name.trim_start_matches("UTC").trim_start_matches("GMT");
        let zone = match Zone::named(name) {
            Ok(zone) => format!(" and `timezone: {}`", zone.name()),
            Err(_) if offset.len() > 1 && offset.starts_with('+') => " and an IANA name".to_owned(),
            Err(_) if offset != name || is_zone_abbreviation(name) => {
                " and an IANA name".to_owned()
            }
            Err(_) => continue,
        };
        let rest = dialect.quote(&rest.join(" "));
        return Some(format!(
            "`{word}` is a time zone, which goes in `timezone`; write {rest}{zone}"
        ));
    }
    let is_path = |word: &&str| {
        word.starts_with(['/', '.', '~']) && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    let command = words[fields..].iter().find(|word| is_path(word))?;
    Some(format!("`{command}` looks like a command, which belongs under `run`"))
}

/// Such as PST or CEST, which name no IANA zone.
fn is_zone_abbreviation(word: &str) -> bool {
    (3..=4).contains(&word.len())
        && word.bytes().all(|byte| byte.is_ascii_uppercase())
        && (word.ends_with("ST") || word.ends_with("DT"))
}

fn jenkins(words: &[&str]) -> Option<String> {
    let mut found = false;
    let mut plain = Vec::new();
    for (at, word) in words.iter().enumerate() {
        // The last three fields are the day of the month, the month and the day of the week.
        let first = if words.len() - at <= 3 { "1" } else { "0" };
        let items = word.split(',').map(|item| {
            let rest = item.strip_prefix(['H', 'h']);
            let Some(rest) = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '(']))
            else {
                return item.to_owned();
            };
            found = true;
            let range = rest.replace(['(', ')'], "");
            match (rest.starts_with('('), rest.contains('/')) {
                (true, true) => range,
                (true, false) => range.split('-').next().unwrap_or(first).to_owned(),
                (false, true) => format!("*{rest}"),
                (false, false) => first.to_owned(),
            }
        });
        plain.push(items.collect::<Vec<_>>().join(","));
    }
    found.then(|| {
        format!(
            "`H` is the syntax of Jenkins; write {}, and spread the starts with `jitter`",
            Dialect::Unix.quote(&plain.join(" "))
        )
    })
}

fn other_syntax(words: &[&str]) -> Option<String> {
    let first = words.first()?.to_ascii_lowercase();
    let has = |part: &str| words.iter().any(|word| word.contains(part));
    let cause = match first.as_str() {
        "-" if words.len() == 1 => "`-` turns a schedule off in Spring; write `paused: true`",
        "hourly" | "daily" | "weekly" | "monthly" | "yearly" if words.len() == 1 => {
            let instead = Dialect::Unix.quote(&format!("@{first}"));
            return Some(format!("this is the syntax of systemd; write {instead}"));
        }
        "every" => {
            "this is a schedule in words, as App Engine has them; write a fixed rate as \
             `every: 5m`, or a time of day as `cron: \"30 2 * * *\"`"
        }
        _ if has("${") || has("#{") => "a placeholder is not filled in here; write its value",
        _ if words.len() < 5 && has(":") => {
            "this looks like systemd's OnCalendar; write 02:30 each day as `cron: \"30 2 * * *\"`"
        }
        _ if has("~") => {
            "`~` picks a random value in cronie and OpenBSD's cron; write one value, and spread \
             the starts with `jitter`"
        }
        _ => return None,
    };
    Some(cause.to_owned())
}

fn stray_space(words: &[&str]) -> Option<String> {
    let mut joined = String::new();
    for word in words {
        let is_joined = joined.ends_with([',', '-', '/']) || word.starts_with([',', '-']);
        if !joined.is_empty() && !is_joined && *word != "/" {
            joined.push(' ');
        }
        joined += word;
    }
    let is_whole = joined.split(' ').count() >= 5;
    (is_whole && joined != words.join(" ")).then(|| {
        format!(
            "a space ends a field, so a list, a range or a step cannot hold one; write `{joined}`"
        )
    })
}

fn other_dialect(text: &str, dialect: Dialect, error: &Error) -> Option<String> {
    let others: &[(Dialect, &str)] = match (error, dialect) {
        (Error::Form(_), Dialect::Quartz) => {
            &[(Dialect::Spring, "Spring"), (Dialect::Unix, "Unix cron")]
        }
        (Error::Form(_), Dialect::Spring) => {
            &[(Dialect::Quartz, "Quartz"), (Dialect::Unix, "Unix cron")]
        }
        (Error::Form(_) | Error::Field { .. }, Dialect::Unix) => &[(Dialect::Quartz, "Quartz")],
        _ => &[],
    };
    let (other, name) = others.iter().find(|(other, _)| read(text, *other).is_ok())?;
    Some(format!("{error}. If it is from {name}, write {}", other.quote(text)))
}
