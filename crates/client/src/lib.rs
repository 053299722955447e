//! A client that submits and awaits runs.
