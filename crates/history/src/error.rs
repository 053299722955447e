//! What can go wrong, for a caller and for the index itself.

use rusqlite::ErrorCode;

/// The result of a query.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed query.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is wrong. Trying again will not help.
    #[error("{0}")]
    Invalid(String),
    /// The index lacks something that the query rests on.
    #[error("history does not hold {0}")]
    Missing(String),
    /// The index has not read as far as was asked.
    #[error("this master's history is still catching up: it has read {at} of {wanted} records")]
    Behind { at: i64, wanted: i64 },
    /// The index cannot be used for now.
    #[error("cannot {operation}: {cause}")]
    Unavailable { operation: &'static str, cause: String },
    /// The master is stopping.
    #[error("this master's history has stopped")]
    Stopped,
}

/// A failure of one of the index's files, by its remedy.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    /// The file must be thrown away.
    #[error("{0}")]
    Damaged(String),
    /// Such as a full disk: what was committed is good, and the rest can be tried again.
    #[error("{0}")]
    Passing(String),
    /// Only another release can go on.
    #[error("{0}")]
    Final(String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Fault {
        use ErrorCode::{ConstraintViolation, DatabaseCorrupt, NotADatabase, Unknown};
        match error.sqlite_error_code() {
            // Without a code, or with the plain one: a table, a row or a type is not as written.
            None | Some(DatabaseCorrupt | NotADatabase | ConstraintViolation | Unknown) => {
                Fault::Damaged(error.to_string())
            }
            Some(_) => Fault::Passing(error.to_string()),
        }
    }
}

impl From<prost::DecodeError> for Fault {
    fn from(error: prost::DecodeError) -> Fault {
        Fault::Damaged(format!("a stored row does not decode: {error}"))
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Fault {
        Fault::Passing(error.to_string())
    }
}
