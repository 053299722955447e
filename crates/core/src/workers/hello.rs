//! Whether a worker may join, and the workers that lately could not.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::DeclarationError;
use duely_proto::wire::WorkerInfo;
use duely_proto::{limits, or_default};
use prost::Message;

use crate::checks::{check_name, find_namespace};
use crate::context::Context;
use crate::formats::{DIRECT_WORKERS, Formats};
use crate::queues::Queues;
use crate::refusal::{Refusal, RefusalKind};
use crate::state::WorkerId;
use crate::tenants::quotas::check_queues;
use crate::time::{Mono, Span};
use crate::words::shortened;

/// How many refused workers are remembered, and for how long.
const MOST_REFUSED: usize = 100;
const REFUSED_FOR: Span = Span::secs(30);

/// Why a hello was not taken.
pub(crate) enum Objection {
    /// The same hello may be taken later.
    ForNow(String),
    /// Never empty.
    Invalid(Vec<DeclarationError>),
}

impl Objection {
    /// The first reason, in one line.
    pub(super) fn reason(&self) -> String {
        match self {
            Objection::ForNow(reason) => reason.clone(),
            Objection::Invalid(errors) => errors[0].to_string(),
        }
    }
}

impl From<Refusal> for Objection {
    fn from(Refusal { kind, message }: Refusal) -> Objection {
        match kind {
            RefusalKind::Invalid | RefusalKind::Conflict => {
                Objection::Invalid(vec![DeclarationError { job: String::new(), message }])
            }
            _ => Objection::ForNow(message),
        }
    }
}

/// Fills in the worker's defaults, and checks that it may join or is the one that did.
pub(crate) fn check_worker(
    cx: &Context,
    queues: &Queues,
    formats: &Formats,
    info: &mut WorkerInfo,
) -> Result<(), Refusal> {
    info.namespace = find_namespace(cx.state(), &info.namespace)?.name;
    info.queue = or_default(&info.queue).into();
    check_name("queue", &info.queue)?;
    Refusal::check_size("name", &info.name, limits::KEY)?;
    if info.id == 0 || info.name.is_empty() || info.encoded_len() > limits::VALUE {
        return Err(Refusal::invalid(
            "worker: it needs an id and a name, and at most 64 KiB in all",
        ));
    }
    match cx.state().workers.get(&WorkerId(info.id)) {
        Some(known) if is_same_worker(&known.info, info) => return Ok(()),
        Some(_) => return Err(Refusal::invalid("id: another worker has it")),
        None => {}
    }
    if let Some(cause) = formats.obstacle(cx, DIRECT_WORKERS).filter(|_| info.direct) {
        return Err(Refusal::precondition(format!(
            "every master must know direct workers before the first one joins, and {cause}"
        )));
    }
    let wanted = BTreeSet::from([info.queue.as_str().into()]);
    check_queues(cx, queues, &info.namespace, wanted, &BTreeSet::new())
}

/// Only its secrets and its access to Kubernetes can change while a worker runs. It says hello
/// again when they do. Its slots are what the journal says, whatever it has heard of them.
fn is_same_worker(known: &WorkerInfo, info: &WorkerInfo) -> bool {
    let (secrets, pods_fault) = (known.secrets.clone(), known.pods_fault.clone());
    *known == WorkerInfo { secrets, pods_fault, slots: known.slots, ..info.clone() }
}

/// When each was refused and why, by namespace and name.
#[derive(Default)]
pub(super) struct RefusedWorkers(BTreeMap<(String, String), (Mono, String)>);

impl RefusedWorkers {
    pub fn add(&mut self, now: Mono, info: &WorkerInfo, reason: &str) {
        self.0.retain(|_, (at, _)| now - *at < REFUSED_FOR);
        if self.0.len() < MOST_REFUSED || self.0.contains_key(&key_of(info)) {
            self.0.insert(key_of(info), (now, shortened(reason, limits::TEXT)));
        }
    }

    pub fn remove(&mut self, info: &WorkerInfo) {
        self.0.remove(&key_of(info));
    }

    /// Each worker's name, and the reason.
    pub fn recent<'a>(
        &'a self,
        now: Mono,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let recent = self.0.iter().filter(move |(_, (at, _))| now - *at < REFUSED_FOR);
        recent
            .filter(move |((of, _), _)| of == namespace)
            .map(|((_, name), (_, reason))| (name.as_str(), reason.as_str()))
    }
}

fn key_of(info: &WorkerInfo) -> (String, String) {
    (shortened(&info.namespace, limits::KEY), shortened(&info.name, limits::KEY))
}
