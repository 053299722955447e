//! Refusals, and the helpers that word them.

use std::fmt;

/// Reading a file stops after this many mistakes.
pub(crate) const MAX_FAULTS: usize = 100;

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

/// A mistake in a job file or a crontab, or a warning about one. It shows as `file:line:column: field: cause`.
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

/// A line and a column of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    pub line: u32,
    pub column: u32,
}

/// A [`FileError`] that does not know its file yet.
#[derive(Debug)]
pub(crate) struct Fault {
    pub location: Location,
    pub invalid: Invalid,
    /// For an unknown field: the one that was probably meant.
    pub meant: Option<&'static str>,
    /// For a mistake within the scalar at `location`: its text up to the character that is wrong.
    pub up_to: Option<String>,
}

impl Location {
    pub const START: Location = Location { line: 1, column: 1 };

    pub fn line_in(self, text: &str) -> &str {
        text.lines().nth((self.line as usize).saturating_sub(1)).unwrap_or_default()
    }

    /// Where in the file's `text` the last character of `part` stands, if a scalar that begins here
    /// begins with `part`. The two differ by quotes, escapes and folded lines, which it passes over.
    pub fn end_of(self, text: &str, part: &str) -> Option<Location> {
        const MOST_PASSED: usize = 8;
        let lines = text.split('\n').zip(1..).skip((self.line as usize).saturating_sub(1));
        let all = lines.flat_map(|(text, line)| {
            text.chars().zip(1..).map(move |(c, column)| (c, Location { line, column }))
        });
        let mut written = all.filter(|(c, at)| *at >= self && !c.is_whitespace());
        let mut last = None;
        for wanted in part.chars().filter(|c| !c.is_whitespace()) {
            last = Some(written.by_ref().take(MOST_PASSED).find(|(c, _)| *c == wanted)?.1);
        }
        last
    }

    pub fn fault(self, cause: impl ToString) -> Fault {
        self.refuse(Invalid::new("", cause))
    }

    pub fn refuse(self, invalid: Invalid) -> Fault {
        Fault { location: self, invalid, meant: None, up_to: None }
    }
}

impl Fault {
    pub fn within(self, parent: &str) -> Fault {
        Fault { invalid: self.invalid.within(&clip(parent)), ..self }
    }

    pub fn in_file(self, file: &str) -> FileError {
        let (Location { line, column }, Invalid { field, cause }) = (self.location, self.invalid);
        FileError { file: file.to_owned(), line, column, field, cause }
    }
}

/// The mistakes that reading has passed over so far.
#[derive(Debug, Default)]
pub(crate) struct Faults(pub Vec<Fault>);

impl Faults {
    pub fn push(&mut self, fault: Fault) {
        if !self.is_full() {
            self.0.push(fault);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > MAX_FAULTS
    }

    /// Reads the field `name`, and keeps its mistakes. `None` if nothing of it could be read.
    pub fn within<T>(
        &mut self,
        name: impl fmt::Display,
        read: impl FnOnce(&mut Faults) -> Result<T, Fault>,
    ) -> Option<T> {
        if self.is_full() {
            return None;
        }
        let known = self.0.len();
        let value = read(self).map_err(|fault| self.push(fault)).ok();
        let new = self.0.split_off(known);
        self.0.extend(new.into_iter().map(|fault| fault.within(&name.to_string())));
        value
    }

    /// In the order of the file. If there were too many, the last one says so.
    pub fn in_file(mut self, file: &str) -> Vec<FileError> {
        self.0.sort_by_key(|fault| fault.location);
        if let Some(extra) = self.0.get_mut(MAX_FAULTS) {
            let cause = format!("there are more mistakes; reading stopped after {MAX_FAULTS}");
            *extra = extra.location.fault(cause);
        }
        self.0.into_iter().map(|fault| fault.in_file(file)).collect()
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
    let known: Vec<&str> = known.into_iter().collect();
    match closest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of {}", known.join(", ")),
    }
}

/// The one of `known` that `word` is probably a misspelling of.
pub(crate) fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = clip(word).to_lowercase().replace(['-', ' '], "_");
    let length = word.chars().count();
    let distance = |name: &str| strsim::damerau_levenshtein(&word, &name.to_lowercase());
    let is_close = |name: &&str| {
        let shares_start = length > 3 && (name.starts_with(&word) || word.starts_with(*name));
        distance(name) <= length.max(name.len()).div_ceil(3) || shares_start
    };
    known.filter(is_close).min_by_key(|name| distance(name))
}
