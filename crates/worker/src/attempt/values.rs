//! Checking the JSON that handlers hand back.

use duely_proto::limits;
use serde::de::IgnoredAny;

use crate::Failure;

/// How much text may hold one value. Indentation does not count against the value's limit.
pub const RAW_VALUE: usize = 16 * limits::VALUE;
/// The same for a result.
pub const RAW_RESULT: usize = 4 * limits::BODY;

pub fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Failure> {
    if size > limit {
        return Err(too_large(what, limit));
    }
    Ok(())
}

/// Another attempt would do the work again only to fail in the same way, so there is none.
pub fn too_large(what: &str, limit: usize) -> Failure {
    let (size, unit) = if limit < 1 << 20 { (limit >> 10, "KiB") } else { (limit >> 20, "MiB") };
    Failure::permanent(format!("{what} is over the limit of {size} {unit}"))
}

pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub fn text<'a>(what: &str, bytes: &'a [u8]) -> Result<&'a str, Failure> {
    str::from_utf8(without_bom(bytes))
        .map_err(|cause| Failure::new(format!("{what} is not UTF-8: {cause}")))
}

/// A state or an item, as [`compact`] gives it.
pub fn json(what: &str, bytes: &[u8]) -> Result<String, Failure> {
    compact(what, bytes, RAW_VALUE, limits::VALUE)
}

/// A result, as [`compact`] gives it.
pub fn result(what: &str, bytes: &[u8]) -> Result<String, Failure> {
    compact(what, bytes, RAW_RESULT, limits::BODY)
}

/// One JSON value with no white space, and its numbers as written. Blank text gives nothing.
fn compact(what: &str, bytes: &[u8], raw_limit: usize, limit: usize) -> Result<String, Failure> {
    if bytes.len() > raw_limit {
        return Err(too_large(what, limit));
    }
    let text = text(what, bytes)?.trim();
    if text.is_empty() {
        return Ok(String::new());
    }
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|cause| Failure::new(format!("{what} is not valid JSON: {cause}")))?;
    let mut compact = text.to_owned();
    if b" \t\r\n".iter().any(|space| text.as_bytes().contains(space)) {
        let (mut in_string, mut escaped) = (false, false);
        compact.retain(|c| {
            in_string ^= c == '"' && !escaped;
            escaped = c == '\\' && !escaped;
            in_string || !c.is_ascii_whitespace()
        });
    }
    check_size(what, compact.len(), limit)?;
    Ok(compact)
}

/// The result of a batched map task: an array with one element for each item, or nothing.
pub fn batch<'a>(results: impl Iterator<Item = &'a [u8]>, items: u32) -> Result<String, Failure> {
    let mut checked = Vec::new();
    for (index, bytes) in results.enumerate() {
        let result = result(&format!("result {} of the batch", index + 1), bytes)?;
        checked.extend(Some(result).filter(|result| !result.is_empty()));
    }
    if checked.is_empty() {
        return Ok(String::new());
    }
    if checked.len() != items as usize {
        let given = checked.len();
        return Err(Failure::new(format!("the batch has {items} items, but {given} results")));
    }
    let array = format!("[{}]", checked.join(","));
    check_size("the sum of the batch's results", array.len(), limits::BODY)?;
    Ok(array)
}

/// Like [`batch`], from a JSON array.
pub fn batch_array(array: &[u8], items: u32) -> Result<String, Failure> {
    let results: Option<Vec<&serde_json::value::RawValue>> = match array.trim_ascii() {
        [] => None,
        array => serde_json::from_slice(without_bom(array)).map_err(|cause| {
            Failure::new(format!("a batch's result must be an array, one for each item: {cause}"))
        })?,
    };
    batch(results.iter().flatten().map(|result| result.get().as_bytes()), items)
}

pub fn shorten(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - '…'.len_utf8()));
        text.push('…');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checked(text: &str) -> Result<String, String> {
        json("the state", text.as_bytes()).map_err(|failure| failure.to_string())
    }

    #[test]
    fn white_space_goes_and_strings_and_numbers_stay() {
        let text =
            "\u{feff}{ \"a b\\\\\": \"c \\\" d\",\r\n \"n\": 12345678901234567890123.10 }\r\n";
        assert_eq!(checked(text).unwrap(), r#"{"a b\\":"c \" d","n":12345678901234567890123.10}"#);
        assert_eq!(checked(" \n").unwrap(), "");
    }

    #[test]
    fn a_bad_value_is_named_with_its_cause() {
        assert!(checked("{\"a\": }").unwrap_err().starts_with("the state is not valid JSON: "));
        assert!(checked("1 2").unwrap_err().contains("trailing characters"));
        let long = format!("\"{}\"", "x".repeat(limits::VALUE));
        assert_eq!(checked(&long).unwrap_err(), "the state is over the limit of 64 KiB");
        assert_eq!(result("the result", long.as_bytes()).unwrap(), long);
        assert!(json("it", b"\xff\xfe1\0").unwrap_err().to_string().starts_with("it is not UTF-8"));
    }

    #[test]
    fn a_batch_has_one_result_for_each_item_or_none() {
        assert_eq!(batch_array(b"[1, {\"a\": 2}]", 2).unwrap(), r#"[1,{"a":2}]"#);
        assert_eq!(batch_array(b"null", 2).unwrap(), "");
        let failure = batch_array(b"[1]", 2).unwrap_err();
        assert_eq!(failure.to_string(), "the batch has 2 items, but 1 results");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(shorten("ééééé".into(), 8), "éé…");
    }
}
