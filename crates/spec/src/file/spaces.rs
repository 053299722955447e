//! Spaces that look plain but are letters to YAML. Text copied from a web page often has them.

use crate::error::{Faults, FileError, Location};

fn name_of(c: char) -> Option<&'static str> {
    match c {
        '\u{a0}' | '\u{202f}' | '\u{2007}' => Some("a no-break space"),
        '\u{200b}' | '\u{2060}' => Some("a zero-width space"),
        '\u{2000}'..='\u{200a}' | '\u{3000}' => Some("a typographic space"),
        _ => None,
    }
}

/// Finds each line with such a space where YAML needs a plain one: in the indentation, or after a
/// key. If there is any, it also gives the text with plain spaces there.
pub(crate) fn repair(text: &str) -> (Faults, Option<String>) {
    let mut faults = Faults::default();
    if !text.contains(|c| name_of(c).is_some()) {
        return (faults, None);
    }
    let mut repaired = String::with_capacity(text.len());
    for (text, line) in text.split_inclusive('\n').zip(1..) {
        let (mut position, mut found) = (Position::BeforeKey, None);
        let is_flow = text.contains('{') && !text.contains("${");
        for (c, column) in text.chars().zip(1..) {
            match name_of(c)
                .filter(|_| matches!(position, Position::BeforeKey | Position::AfterKey))
            {
                Some(name) => {
                    found.get_or_insert((Location { line, column }, name, u32::from(c)));
                    repaired += if name.contains("zero") { "" } else { " " };
                }
                None => {
                    position = position.after(c, is_flow);
                    repaired.push(c);
                }
            }
        }
        if let Some((location, name, code)) = found {
            faults.push(location.fault(format!(
                "this is {name} (U+{code:04X}), which YAML takes for a letter; type a plain space"
            )));
        }
    }
    let repaired = (!faults.0.is_empty()).then_some(repaired);
    (faults, repaired)
}

#[derive(Clone, Copy)]
enum Position {
    BeforeKey,
    InKey,
    AfterKey,
    InValue,
}

impl Position {
    fn after(self, c: char, is_flow: bool) -> Position {
        use Position::{AfterKey, BeforeKey, InKey, InValue};
        match (self, c) {
            (BeforeKey, ' ' | '-') => BeforeKey,
            (BeforeKey | AfterKey, '{' | '[') => BeforeKey,
            (_, ',') if is_flow => BeforeKey,
            (InKey, ':') | (AfterKey, ' ') => AfterKey,
            (BeforeKey | InKey, _) if c.is_ascii_alphanumeric() || "_-.\"'".contains(c) => InKey,
            _ => InValue,
        }
    }
}

/// Adds to an error that its line has such a space in a value.
pub(super) fn mention(text: &str, error: &mut FileError) {
    let line = Location { line: error.line, column: error.column }.line_in(text);
    if let Some(name) = line.chars().find_map(name_of).filter(|name| !error.cause.contains(name)) {
        error.cause += &format!(" (this line holds {name}; type a plain one)");
    }
}
