//! Events, the jobs that they trigger, and what else came with them: needs, deadlines, branches,
//! lists of schedules and follow-ups, and limits by key.

pub mod data;
pub mod jobs;
pub mod requests;
pub mod topic;

pub const NAMES: [&str; 2] = ["order.paid", "order.sent"];
pub const TOPIC: &str = "orders";
/// The values of the parameter that every key is made of. The first is each job's default.
pub const ACCOUNTS: [&str; 3] = ["a", "b", "c"];
