//! References to bodies.
//!
//! A body is a value that lies in the journal in chunks, and in history. Everywhere else a
//! reference stands in its place. A reference is JSON itself, so a text that is built from values,
//! such as the input of a pipeline's step, can be built from references alike. It is expanded only
//! where it leaves the master.
//!
//! A user's text that could be taken for a reference is stored as a body, and a body is never
//! expanded in turn. So every reference that the master meets is its own.

use std::fmt;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// No JSON string can hold this, and Duely writes no other array with a space in it.
const OPENING: &str = r#"[ "duely-body", ""#;
const MIDDLE: &str = r#"", "#;
const CLOSING: &str = " ]";

static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(OPENING));

/// Stands for one body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Random.
    pub body: u64,
    /// In bytes.
    pub size: u32,
}

impl Reference {
    /// Reads a text that is one reference and nothing else.
    pub fn parse(text: &str) -> Option<Reference> {
        Reference::split(text).filter(|(_, rest)| rest.is_empty()).map(|(reference, _)| reference)
    }

    /// The reference that the text begins with, and the rest.
    fn split(text: &str) -> Option<(Reference, &str)> {
        let (body, rest) = text.strip_prefix(OPENING)?.split_at_checked(16)?;
        let rest = rest.strip_prefix(MIDDLE)?;
        let (size, rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let (body, size) = (u64::from_str_radix(body, 16).ok()?, size.parse().ok()?);
        Some((Reference { body, size }, rest.strip_prefix(CLOSING)?))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{OPENING}{:016x}{MIDDLE}{}{CLOSING}", self.body, self.size)
    }
}

/// A stretch of a text that may hold references.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part<'a> {
    /// Never empty.
    Text(&'a str),
    Body(Reference),
}

/// The text, cut at its references.
pub fn parts(mut text: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        if let Some((reference, rest)) = Reference::split(text) {
            text = rest;
            return Some(Part::Body(reference));
        }
        let mut starts = FINDER.find_iter(text.as_bytes());
        let end = starts.find(|at| Reference::split(&text[*at..]).is_some());
        let (before, rest) = text.split_at(end.unwrap_or(text.len()));
        text = rest;
        (!before.is_empty()).then_some(Part::Text(before))
    })
}

pub fn references(text: &str) -> impl Iterator<Item = Reference> {
    parts(text).filter_map(|part| match part {
        Part::Body(reference) => Some(reference),
        Part::Text(_) => None,
    })
}

/// Whether these bytes hold a reference, or what could be taken for one.
pub fn has_reference(bytes: impl AsRef<[u8]>) -> bool {
    FINDER.find(bytes.as_ref()).is_some()
}

/// Whether a user's text must be a body, where the state holds up to `inline` bytes itself.
pub fn needs_body(text: &str, inline: usize) -> bool {
    text.len() > inline || has_reference(text)
}

/// How many bytes the text has once it is expanded.
pub fn full_size(text: &str) -> usize {
    let size = |part| match part {
        Part::Text(text) => text.len(),
        Part::Body(reference) => reference.size as usize,
    };
    parts(text).map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: Reference = Reference { body: 0xab, size: 70_000 };

    #[test]
    fn a_reference_is_found_wherever_it_stands() {
        assert_eq!(Reference::parse(&ONE.to_string()), Some(ONE));
        let text = format!(r#"{{"é":{ONE},"b":[{ONE},1]}}"#);
        let body = Part::Body(ONE);
        assert_eq!(
            Vec::from_iter(parts(&text)),
            [Part::Text(r#"{"é":"#), body, Part::Text(r#","b":["#), body, Part::Text(",1]}")]
        );
        assert_eq!((full_size(&text), Reference::parse(&text)), (140_016, None));
    }

    #[test]
    fn what_only_begins_as_a_reference_is_text() {
        let whole = ONE.to_string();
        for end in OPENING.len()..whole.len() {
            let text = format!("{}é", &whole[..end]);
            assert!(has_reference(&text));
            assert_eq!(Vec::from_iter(parts(&text)), [Part::Text(&text)]);
        }
    }
}
