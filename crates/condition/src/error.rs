//! Why an expression is refused, and why one could not be worked out.

use cel::ExecutionError;

use crate::limits;

/// A mistake in an expression's text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} (column {column} of the expression)")]
pub struct Error {
    /// From 1, in characters. A line break counts as one.
    pub column: usize,
    pub cause: String,
}

impl Error {
    pub fn new(column: usize, cause: impl Into<String>) -> Error {
        Error { column, cause: cause.into() }
    }

    /// The column in a message that ends with an [`Error`].
    pub fn column_in(message: &str) -> Option<usize> {
        message.strip_suffix(" of the expression)")?.rsplit_once(" (column ")?.1.parse().ok()
    }

    pub(crate) fn too_deep(column: usize) -> Error {
        let most = limits::DEPTH;
        Error::new(column, format!("brackets, calls and operators nest more than {most} deep"))
    }
}

/// A failure that is already in the user's words.
pub(crate) fn failure(message: impl ToString) -> ExecutionError {
    ExecutionError::function_error("", message)
}

/// The library's own messages print whole values, which may be large or private.
pub(crate) fn explain(error: ExecutionError) -> String {
    match error {
        ExecutionError::FunctionError { function, message } if function.is_empty() => message,
        ExecutionError::FunctionError { function, message } => {
            format!("`{function}` failed: {}", clip(&message))
        }
        ExecutionError::IterationBudgetExceeded { limit } => {
            format!("with this data, it takes more than the limit of {limit} units of work")
        }
        ExecutionError::NoSuchOverload(call) => {
            let types: Vec<&str> = call.argument_types().iter().map(String::as_str).collect();
            cannot_take(call.function().trim_matches(['_', '@']), &types)
        }
        ExecutionError::UnexpectedType { got, want } => {
            format!("expected {}, but found {}", type_words(&want), type_words(&got))
        }
        ExecutionError::UndeclaredReference(name) => {
            format!("there is no variable `{}`", clip(&name))
        }
        ExecutionError::Overflow(..) => "the result does not fit in a 64-bit integer".into(),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
            "it divides by zero".into()
        }
        ExecutionError::DuplicateKey(_) => "a map has the same key twice".into(),
        ExecutionError::UnsupportedKeyType(_) => {
            "a map's key must be a string, an integer or a bool".into()
        }
        other => clip(&other.to_string()),
    }
}

pub(crate) fn cannot_take(function: &str, types: &[&str]) -> String {
    let types: Vec<String> = types.iter().map(|name| type_words(name)).collect();
    format!("`{function}` cannot take {}", types.join(" and "))
}

/// "an int" for CEL's `int`.
pub(crate) fn type_words(name: &str) -> String {
    match name {
        "null" | "null_type" => "null".into(),
        "bytes" => "bytes".into(),
        "int" => "an int".into(),
        "float" => "a double".into(),
        other => format!("a {other}"),
    }
}

/// A user's text, made fit for a one-line message.
pub(crate) fn clip(text: &str) -> String {
    const SHOWN: usize = 80;
    let mut shown = String::new();
    for (index, c) in text.chars().enumerate() {
        match c {
            _ if index == SHOWN => return shown + "...",
            _ if c.is_control() => shown.extend(c.escape_default()),
            _ => shown.push(c),
        }
    }
    shown
}
