//! The syntax of one line of a crontab, as Vixie cron and its descendants read it.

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

/// A name for a job, from the program that does its command's work.
pub(super) fn name_for(command: &str) -> String {
    const PREPARES: [&str; 10] =
        ["cd", "test", "[", "[[", "command", "sleep", ".", "source", "export", "umask"];
    const WRAPS: [&str; 20] = [
        "nice", "ionice", "nohup", "timeout", "flock", "sudo", "env", "exec", "chronic", "time",
        "sh", "bash", "zsh", "python", "perl", "php", "ruby", "node", "java", "bundle",
    ];
    let program = command.split([';', '&', '|', '(', '{']).find_map(|part| {
        let words = part.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let words = words.take_while(|word| !word.contains('>') && !word.starts_with('#'));
        let words = words.filter(|word| !word.contains('=') && !word.starts_with('-'));
        let mut files = words.map(|word| word.rsplit('/').next().unwrap_or(word));
        let is_program = |file: &&str| {
            let unversioned = file.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
            PREPARES.contains(file)
                || (file.contains(|c: char| c.is_ascii_alphabetic())
                    && !WRAPS.contains(&unversioned)
                    && !file.ends_with(".lock"))
        };
        files.find(is_program).filter(|file| !PREPARES.contains(file))
    });
    let program = program.unwrap_or_default();
    let stem = program.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty());
    let words = stem.unwrap_or(program).split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(48);
    if name.is_empty() { "job".to_owned() } else { name.to_ascii_lowercase() }
}
