//! From the bytes that editors and shells save to text.

use duely_proto::limits;

use crate::error::{Fault, Location};

/// Reads UTF-8, or UTF-16 in either byte order, with or without a byte-order mark. Every line of
/// the result ends in a bare line feed.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > limits::FILE {
        let (size, limit) = (bytes.len(), limits::FILE >> 20);
        let cause = format!("the file has {size} bytes, and the limit is {limit} MiB; split it");
        return Err(Location::START.fault(cause));
    }
    let mut text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(Location::START.fault("the file is UTF-32; save it as UTF-8"));
        }
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| {
            let valid = String::from_utf8_lossy(&bytes[..error.utf8_error().valid_up_to()]);
            end_of(&valid).fault("this is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\r') {
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
    }
    // Joining files leaves their marks at the starts of lines.
    if text.contains('\u{feff}') {
        text = text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}')).collect();
    }
    // DOS tools end a file with Ctrl-Z.
    text.truncate(text.trim_end_matches('\u{1a}').len());
    match text.find('\0') {
        Some(at) => Err(end_of(&text[..at]).fault("a NUL character: this is not a text file")),
        None => Ok(text),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Fault> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let mut chars = char::decode_utf16(pairs.iter().copied().map(unit));
    match chars.try_for_each(|c| c.map(|c| text.push(c))) {
        Ok(()) if odd.is_empty() => Ok(text),
        _ => Err(end_of(&text).fault("this UTF-16 is damaged; save the file as UTF-8")),
    }
}

fn end_of(text: &str) -> Location {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Location {
        line: text.matches('\n').count() as u32 + 1,
        column: last_line.chars().count() as u32 + 1,
    }
}
