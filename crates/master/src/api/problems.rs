//! The back end's problems, as findings of a namespace's status.

use duely_backend::{Problem, ProblemKind};
use duely_proto::v1::{Finding, Level};

use crate::Master;

/// How many more topics a finding names, after the one that it describes.
const NAMED: usize = 8;

/// One finding for each kind of problem. Other namespaces' queues are left out.
pub(super) fn findings(master: &Master, namespace: &str) -> Vec<Finding> {
    let (backend, name) = (master.backend(), &master.me().name);
    let mut problems = backend.problems();
    problems.retain(|it| backend.names.namespace_of(&it.subject).is_none_or(|it| it == namespace));
    let of_kind = |(kind, label): &(ProblemKind, &str)| {
        let found: Vec<_> = problems.iter().filter(|problem| problem.kind == *kind).collect();
        let (worst, others) = found.split_first()?;
        Some(Finding {
            level: if worst.is_error { Level::Error } else { Level::Warning }.into(),
            cause: format!("backend_{label}"),
            sentence: format!("Master {name}: {}.{}", worst.message, also(others)),
            ..Finding::default()
        })
    };
    ProblemKind::ALL.iter().filter_map(of_kind).collect()
}

fn also(others: &[&Problem]) -> String {
    let named: Vec<_> = others.iter().take(NAMED).map(|problem| &problem.subject[..]).collect();
    match (named.join(", "), others.len() - named.len()) {
        _ if others.is_empty() => String::new(),
        (named, 0) => format!(" Also affected: {named}."),
        (named, more) => format!(" Also affected: {named} and {more} more."),
    }
}
