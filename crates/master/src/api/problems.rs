//! A master's problems, as findings of a namespace's status.

use duely_backend::{Problem, ProblemKind};
use duely_proto::v1::{Finding, Level};

use crate::Master;

/// How many problems of one kind have a finding of their own, and how many more one finding names.
const NAMED: usize = 8;

/// Problems that differ only in their topic share a finding. Other namespaces' queues are left out.
pub(super) fn findings(master: &Master, namespace: &str) -> Vec<Finding> {
    let (names, name) = (&master.backend().names, &master.me().name);
    let mut problems = master.problems();
    problems.retain(|it| names.namespace_of(&it.subject).is_none_or(|it| it == namespace));
    let mut findings = Vec::new();
    for (kind, label) in ProblemKind::ALL {
        let prefix = if kind.is_of_backend() { "backend_" } else { "" };
        for group in groups(problems.iter().filter(|problem| problem.kind == *kind)) {
            findings.push(Finding {
                level: if group[0].is_error { Level::Error } else { Level::Warning }.into(),
                cause: format!("{prefix}{label}"),
                sentence: format!("Master {name}: {}.{}", group[0].message, also(&group[1..])),
                ..Finding::default()
            });
        }
    }
    findings
}

/// No group is empty. The last that there is room for takes all the rest.
fn groups<'a>(problems: impl Iterator<Item = &'a Problem>) -> Vec<Vec<&'a Problem>> {
    let wording = |problem: &Problem| problem.message.replace(&problem.subject, "");
    let mut groups: Vec<Vec<&Problem>> = Vec::new();
    for problem in problems {
        let alike = groups.iter().position(|group| wording(group[0]) == wording(problem));
        match alike.or((groups.len() == NAMED).then_some(NAMED - 1)) {
            Some(index) => groups[index].push(problem),
            None => groups.push(vec![problem]),
        }
    }
    groups
}

fn also(others: &[&Problem]) -> String {
    let named: Vec<_> = others.iter().take(NAMED).map(|problem| &problem.subject[..]).collect();
    match (named.join(", "), others.len() - named.len()) {
        _ if others.is_empty() => String::new(),
        (named, 0) => format!(" Also affected: {named}."),
        (named, more) => format!(" Also affected: {named} and {more} more."),
    }
}
