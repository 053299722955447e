//! From text to a syntax tree, or to the first mistake in plain words.

use cel::common::ast::{IdedExpr, SourceInfo};
use cel::parser::{ParseError, Parser};

use crate::error::{Error, clip};
use crate::limits;

pub(crate) fn parse(text: &str) -> Result<(IdedExpr, SourceInfo), Error> {
    if text.len() > limits::LENGTH {
        let (size, most) = (text.len(), limits::LENGTH);
        return Err(Error::new(1, format!("the size is {size} bytes, and the limit is {most}")));
    }
    if text.trim().is_empty() {
        return Err(Error::new(1, "the expression is empty"));
    }
    let parser = Parser::new().max_recursion_depth(limits::DEPTH as u16);
    parser.parse_with_source_info(text).map_err(|all| first_mistake(text, &all.errors))
}

/// The parser goes on after a mistake, and may then blame an earlier place too.
fn first_mistake(text: &str, errors: &[ParseError]) -> Error {
    if errors.iter().any(|error| error.msg.contains("Recursion limit of")) {
        return Error::too_deep(1);
    }
    if let Some(error) = errors.iter().find(|error| error.msg.starts_with("Syntax error")) {
        let column = column_of(text, error);
        return Error::new(column, unexpected(&String::from_iter(text.chars().skip(column - 1))));
    }
    match errors.first() {
        Some(error) => Error::new(column_of(text, error), clip(&error.msg)),
        None => Error::new(1, "this is not a valid expression"),
    }
}

fn column_of(text: &str, error: &ParseError) -> usize {
    let (line, column) = (error.pos.0.max(1).unsigned_abs(), error.pos.1.max(1).unsigned_abs());
    let before = text.split_inclusive('\n').take(line - 1).flat_map(str::chars).count();
    (before + column).min(text.chars().count() + 1)
}

/// What is wrong with the start of `rest`.
fn unexpected(rest: &str) -> String {
    let rest = rest.trim_start();
    let Some(first) = rest.chars().next() else { return "the expression ends too early".into() };
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let token = &rest[..word.max(first.len_utf8())];
    let hint = match token {
        "=" if !rest.starts_with("==") => "; compare with `==`",
        "&" if !rest.starts_with("&&") => "; write `&&`",
        "|" if !rest.starts_with("||") => "; write `||`",
        "and" | "AND" => "; write `&&`",
        "or" | "OR" => "; write `||`",
        "$" => "; write the expression alone, with no `${{ }}` around it",
        "'" | "\"" if !rest[1..].contains(first) => return "this string is not closed".into(),
        "'" | "\"" if rest.contains('\\') => "; in a string, write a backslash as `\\\\`",
        _ => "",
    };
    format!("`{}` is not expected here{hint}", clip(token))
}
