//! The duely command.
