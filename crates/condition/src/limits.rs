//! What bounds the cost of an expression.

/// Its length, in bytes.
pub const LENGTH: usize = 4096;
/// How deep its brackets, calls and operators nest.
pub const DEPTH: usize = 32;
/// How deep `all`, `exists`, `exists_one`, `map` and `filter` nest.
pub const LOOPS: usize = 3;
/// The length of a regular expression, in bytes.
pub const PATTERN: usize = 1024;
/// The work of one evaluation. A unit is one value that is read, or 16 bytes of a string.
pub const WORK: usize = 1_000_000;
