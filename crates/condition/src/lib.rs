//! Users' expressions in CEL, the Common Expression Language, worked out over JSON.
//!
//! The `cel` crate parses and evaluates. This one makes that fit for the scheduling thread: no
//! panic escapes, the cost is within [`limits`], and the same expression and data always give the
//! same answer. Nothing here reads a clock.

mod budget;
mod check;
mod error;
mod expression;
mod functions;
pub mod limits;
mod pattern;
mod rewrite;
mod syntax;
mod text;
mod tree;
mod variables;

pub use check::Reference;
pub use error::Error;
pub use expression::Expression;
pub use variables::Variables;
