//! Events, dependencies, branches, deadlines and limits by key.

mod branches;
mod keys;
mod lists;
mod sections;
