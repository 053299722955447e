//! The index of finished runs, attempts and logs on a master's disk.
