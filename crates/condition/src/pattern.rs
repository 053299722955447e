//! The regular expressions of `matches`.

use regex_lite::{Regex, RegexBuilder};

use crate::error::clip;
use crate::limits;

/// The least and the most memory that a compiled pattern is given, in bytes.
const SMALLEST: usize = 1 << 10;
const LARGEST: usize = 1 << 15;

pub(crate) struct Pattern {
    regex: Regex,
    /// At least its memory. The time to match one byte grows with that.
    size: usize,
}

impl Pattern {
    /// The library does not tell a pattern's size, so this finds the least that is enough.
    pub fn compile(text: &str) -> Result<Pattern, String> {
        if text.len() > limits::PATTERN {
            return Err(format!("a pattern may have {} bytes at most", limits::PATTERN));
        }
        let mut size = SMALLEST;
        loop {
            match RegexBuilder::new(text).size_limit(size).build() {
                Ok(regex) => return Ok(Pattern { regex, size }),
                Err(_) if size < LARGEST => size *= 2,
                Err(cause) => {
                    return Err(format!("`{}` is not a valid pattern: {cause}", clip(text)));
                }
            }
        }
    }

    /// The units of compiling it, and of matching a text of this many bytes.
    pub fn work(&self, bytes: usize) -> usize {
        (self.size / 256).saturating_mul(bytes.saturating_add(16))
    }

    /// The most units that it takes to refuse a pattern.
    pub const REFUSAL: usize = LARGEST / 4;

    pub fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}
