//! Refusals, and the helpers that word them.

use std::fmt;

/// Reading a file stops after this many mistakes.
pub(crate) const MAX_FAULTS: usize = 20;

/// Why a job, a calendar or a name was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{cause}", if field.is_empty() { "" } else { ": " })]
pub struct Invalid {
    /// The path as a job file spells it, such as `steps[2].retry.backoff`. It is empty when the
    /// cause is the whole.
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub(crate) fn new(field: impl Into<String>, cause: impl ToString) -> Invalid {
        Invalid { field: field.into(), cause: cause.to_string() }
    }

    /// The same refusal, seen from the field's parent.
    pub(crate) fn within(mut self, parent: &str) -> Invalid {
        let is_joined = parent.is_empty() || self.field.is_empty() || self.field.starts_with('[');
        self.field = format!("{parent}{}{}", if is_joined { "" } else { "." }, self.field);
        self
    }
}

/// A mistake in a job file or a crontab. It shows as `file:line:column: field: cause`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub file: String,
    /// From 1.
    pub line: u32,
    /// From 1, in characters.
    pub column: u32,
    /// The path within the job or the calendar; empty for a mistake of syntax.
    pub field: String,
    pub cause: String,
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}: ", self.file, self.line, self.column)?;
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for FileError {}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub line: u32,
    pub column: u32,
}

/// A [`FileError`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub place: Place,
    pub invalid: Invalid,
}

impl Place {
    pub const START: Place = Place { line: 1, column: 1 };

    pub fn line_in(self, text: &str) -> &str {
        text.lines().nth((self.line as usize).saturating_sub(1)).unwrap_or_default()
    }

    pub fn fault(self, cause: impl ToString) -> Fault {
        Fault { place: self, invalid: Invalid::new("", cause) }
    }
}

impl Fault {
    pub fn within(self, parent: &str) -> Fault {
        Fault { invalid: self.invalid.within(&clip(parent)), ..self }
    }

    pub fn in_file(self, file: &str) -> FileError {
        let (Place { line, column }, Invalid { field, cause }) = (self.place, self.invalid);
        FileError { file: file.to_owned(), line, column, field, cause }
    }
}

/// A user's text, made fit for a one-line message: short, and with no control character.
pub(crate) fn clip(text: &str) -> String {
    const SHOWN: usize = 80;
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == SHOWN => return shown + "...",
            _ if c.is_control() || c == '\u{feff}' => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}

/// "did you mean `x`?" if one of `known` is close to `word`, and otherwise a list of them.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word = clip(word).to_lowercase().replace(['-', ' '], "_");
    let length = word.chars().count();
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |name: &str| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    let is_close = |name: &&&str| {
        let shares_start = length > 3 && (name.starts_with(&word) || word.starts_with(**name));
        distance(name) <= length.max(name.len()).div_ceil(3) || shares_start
    };
    match known.iter().filter(is_close).min_by_key(|name| distance(name)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of {}", known.join(", ")),
    }
}
