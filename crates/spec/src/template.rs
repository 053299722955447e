//! The placeholders of `lock`, `limit` and `placement.hash`: `{param}`, `{item}` and `{item.a.b}`.
//! `{{` and `}}` stand for the braces themselves.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::error::clip;
use crate::json;

pub(crate) enum Piece<'a> {
    Text(&'a str),
    Param(&'a str),
    /// The whole placeholder: `item` or `item.a.b`.
    Item(&'a str),
}

/// Fills a template in. A string of the item goes in as it is, any other value as written, and a
/// number in a path picks an element of an array. The error names what is missing.
pub fn render(
    template: &str,
    params: &BTreeMap<String, String>,
    item: Option<&RawValue>,
) -> Result<String, String> {
    let mut text = String::with_capacity(template.len());
    for piece in pieces(template) {
        match piece? {
            Piece::Text(literal) => text += literal,
            Piece::Param(name) => {
                text +=
                    params.get(name).ok_or_else(|| format!("the parameter `{name}` is missing"))?;
            }
            Piece::Item(path) => {
                let item = item.ok_or_else(|| format!("`{{{path}}}` needs a map item"))?;
                let value = path.split('.').skip(1).try_fold(item, member);
                let value = value.filter(|value| value.get() != "null");
                text += &json::text(value.ok_or_else(|| format!("`{path}` is missing or null"))?);
            }
        }
    }
    Ok(text)
}

fn member<'a>(value: &'a RawValue, key: &str) -> Option<&'a RawValue> {
    match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        Ok(elements) => elements.get(key.parse::<usize>().ok()?).copied(),
        Err(_) => serde_json::from_str::<BTreeMap<String, _>>(value.get()).ok()?.remove(key),
    }
}

/// Whether some parameters and item would fill the template in to this text.
pub fn can_give(template: &str, text: &str) -> bool {
    // The places in `text` that the pieces so far can end at.
    let mut ends = vec![0];
    for piece in pieces(template) {
        ends = match (piece, ends.first()) {
            (Ok(Piece::Text(literal)), _) => {
                let follows = |at: &usize| text.as_bytes()[*at..].starts_with(literal.as_bytes());
                ends.into_iter().filter(follows).map(|at| at + literal.len()).collect()
            }
            (Ok(_), Some(first)) => (*first..=text.len()).collect(),
            _ => return false,
        };
    }
    ends.last() == Some(&text.len())
}

/// Whether the template can be filled in only for a map item.
pub fn uses_item(template: &str) -> bool {
    pieces(template).any(|piece| matches!(piece, Ok(Piece::Item(_))))
}

/// A template's pieces. They end after the first error.
pub(crate) fn pieces(template: &str) -> impl Iterator<Item = Result<Piece<'_>, String>> {
    let mut rest = template;
    std::iter::from_fn(move || {
        let text = Some(std::mem::take(&mut rest)).filter(|text| !text.is_empty())?;
        Some(first_piece(text).map(|(piece, length)| {
            rest = &text[length..];
            piece
        }))
    })
}

fn first_piece(text: &str) -> Result<(Piece<'_>, usize), String> {
    let literal = text.find(['{', '}']).unwrap_or(text.len());
    if literal > 0 {
        return Ok((Piece::Text(&text[..literal]), literal));
    }
    if text.starts_with("{{") || text.starts_with("}}") {
        return Ok((Piece::Text(&text[..1]), 2));
    }
    let (name, _) = (text.strip_prefix('{').and_then(|text| text.split_once('}')))
        .ok_or("a brace has no partner; write `{{` or `}}` for the brace itself")?;
    let piece = match name.split('.').next() {
        _ if !name.split('.').all(|key| !key.is_empty() && key.chars().all(is_key_char)) => {
            return Err(format!("`{{{}}}` is neither {{param}} nor {{item.field}}", clip(name)));
        }
        Some("item") => Piece::Item(name),
        _ => Piece::Param(name),
    };
    Ok((piece, name.len() + 2))
}

pub(crate) fn is_key_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-')
}
