//! The web console's files, built into the master.
