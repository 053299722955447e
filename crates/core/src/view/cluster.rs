//! Workers, queues, limits and locks, and what is wrong with them.

use std::collections::BTreeMap;

use duely_proto::time::{MILLI, Micros, SECOND, duration, timestamp};
use duely_proto::v1::{self, Finding, Level, WorkerState};

use super::{count, span};
use crate::line::{Class, Gate, GateKey, Place, Queue};
use crate::{Leader, Now};

/// A clock further than this from the leader's is a warning.
const SKEW: i64 = 100 * MILLI;
/// A wait shorter than this is not worth a finding.
const NOTABLE_WAIT: i64 = SECOND;
/// How many findings of one kind, and how many locks, are listed.
const FINDINGS: usize = 10;
const LOCKS: usize = 1_000;

fn finding(level: Level, cause: &str, sentence: String) -> Finding {
    Finding { level: level.into(), cause: cause.into(), sentence, ..<_>::default() }
}

impl Leader {
    pub fn workers(&self, namespace: &str, now: Now) -> Vec<v1::Worker> {
        let of_namespace =
            self.state.workers.iter().filter(|(_, worker)| worker.info.namespace == namespace);
        let mut workers: Vec<v1::Worker> = of_namespace
            .filter_map(|(id, worker)| {
                let (peer, info) = (self.peers.get(id)?, &*worker.info);
                let state = match () {
                    _ if peer.is_silent(now) => WorkerState::Silent,
                    _ if worker.draining => WorkerState::Draining,
                    _ if !peer.starved.is_empty() => WorkerState::Starved,
                    _ => WorkerState::Ready,
                };
                Some(v1::Worker {
                    name: info.name.clone(),
                    id: format!("{:016x}", info.id),
                    namespace: info.namespace.clone(),
                    queue: info.queue.clone(),
                    state: state.into(),
                    slots: info.slots,
                    fast_slots: info.fast_slots,
                    running: worker.claims.len() as u32,
                    handlers: info.handlers.clone(),
                    labels: info.labels.clone(),
                    clock_offset: Some(duration(peer.clock_offset)),
                    joined: Some(timestamp(worker.joined)),
                    last_seen: Some(timestamp(now.wall - (now.mono - peer.heard))),
                    reason: peer.starved.clone(),
                    version: info.version.clone(),
                })
            })
            .collect();
        workers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        workers
    }

    fn queues_of<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (usize, &'a Queue)> {
        self.line.queues.iter().enumerate().filter(move |(_, queue)| queue.namespace == namespace)
    }

    /// The queues that are paused, or have had a task or a worker under this leader.
    pub fn queues(&self, namespace: &str, now: Now) -> Vec<v1::Queue> {
        let blank = |name: &str| v1::Queue {
            namespace: namespace.into(),
            name: name.into(),
            ..<_>::default()
        };
        let mut queues = BTreeMap::new();
        for (number, queue) in self.queues_of(namespace) {
            let mut view = blank(&queue.name);
            for (worker, peer) in self.workers_of(namespace, &queue.name) {
                view.running += worker.claims.len() as u64;
                view.workers += u32::from(peer.live);
                view.slots += if peer.live { worker.info.slots } else { 0 };
                view.free_slots += self.room(worker, peer).all + peer.claims.len() as u32;
            }
            for (class, bench) in &queue.benches {
                view.backlog += bench.ages.len() as u64;
                view.unservable += if self.able(number, class).next().is_none() {
                    bench.ages.len() as u64
                } else {
                    0
                };
            }
            let oldest = queue.benches.values().filter_map(|bench| bench.ages.first()).min();
            view.oldest_wait =
                Some(duration(oldest.map_or(0, |(offered, _)| (now.wall - offered).max(0))));
            view.held = queue.seated.saturating_sub(view.backlog + view.running);
            queues.insert(queue.name.as_str(), view);
        }
        // Tasks that were set aside for want of a worker are backlog too: it is what brings one.
        for (queue, _, since, tasks) in self.stranded(namespace) {
            let view = queues.entry(queue).or_insert_with(|| blank(queue));
            (view.backlog, view.unservable) = (view.backlog + tasks, view.unservable + tasks);
            view.held = view.held.saturating_sub(tasks);
            let oldest = view.oldest_wait.micros().max(now.wall - since);
            view.oldest_wait = Some(duration(oldest));
        }
        for (name, note) in
            self.state.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.paused_queues)
        {
            let view = queues.entry(name).or_insert_with(|| blank(name));
            (view.paused, view.pause_note) = (true, note.clone());
        }
        queues.into_values().collect()
    }

    /// Tasks that no worker can run and that are on no bench: their queue and class, the oldest's
    /// time, and how many there are.
    fn stranded<'a>(&'a self, namespace: &'a str) -> Vec<(&'a str, Class, i64, u64)> {
        let mut groups = BTreeMap::new();
        let mut add = |queue: &'a str, class: &Class, since: i64| {
            let (oldest, tasks) = groups.entry((queue, class.clone())).or_insert((since, 0));
            (*oldest, *tasks) = (since.min(*oldest), *tasks + 1);
        };
        for entry in self.line.stranded.iter().filter_map(|at| self.line.entries.get(at)) {
            if &*entry.definition.namespace == namespace {
                add(&self.line.queues[entry.queue].name, &entry.class, entry.rank.since);
            }
        }
        for run in self.workerless.iter().filter_map(|id| self.state.run_in(namespace, *id)) {
            let stages =
                run.progress.iter().flat_map(|progress| progress.stages.iter().enumerate());
            let mut unopened = stages.filter(|(number, stage)| {
                !stage.opened && self.able_workers(&run.definition, *number).is_empty()
            });
            if let Some((number, _)) = unopened.next() {
                add(
                    run.definition.plan(number).queue,
                    &Class::of_stage(&run.definition, number),
                    run.due,
                );
            }
        }
        groups
            .into_iter()
            .map(|((queue, class), (since, tasks))| (queue, class, since, tasks))
            .collect()
    }

    pub fn limits(&self, namespace: &str) -> Vec<v1::Limit> {
        let set = self.state.tenants.get(namespace).into_iter().flat_map(|tenant| &tenant.limits);
        let limit =
            |name: &str, value| v1::Limit { name: name.into(), value, running: 0, waiting: 0 };
        let mut limits: BTreeMap<&str, v1::Limit> =
            set.map(|(name, value)| (&**name, limit(name, Some(*value)))).collect();
        for (key, gate) in &self.line.gates {
            if let GateKey::Limit(of, name) = key
                && &**of == namespace
            {
                let view = limits.entry(name).or_insert_with(|| limit(name, None));
                let running = gate
                    .holders
                    .iter()
                    .filter(|at| self.line.entries[at].place == Place::Running)
                    .count();
                (view.running, view.waiting) =
                    (running as u32, (gate.holders.len() - running + gate.waiters.len()) as u64);
            }
        }
        limits.into_values().collect()
    }

    fn lock_gates<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a str, &'a Gate)> {
        self.line.gates.iter().filter_map(move |(key, gate)| match key {
            GateKey::Lock(of, name) if &**of == namespace => Some((&**name, gate)),
            _ => None,
        })
    }

    /// The locks that are held, those with the longest lines first.
    pub fn locks(&self, namespace: &str) -> Vec<v1::Lock> {
        let mut gates: Vec<_> = self.lock_gates(namespace).collect();
        gates.sort_by_key(|(_, gate)| std::cmp::Reverse(gate.waiters.len()));
        let view = |(key, gate): (&str, &Gate)| {
            let holder = self.line.entries.get(gate.holders.first()?)?;
            let attempt = self.state.attempt(holder.rank.at);
            Some(v1::Lock {
                key: key.into(),
                run: holder.rank.at.run.to_string(),
                job: holder.definition.spec.name.clone(),
                worker: attempt.map(|attempt| self.state.worker_name(attempt)).unwrap_or_default(),
                fencing_token: attempt.map_or(0, |attempt| attempt.fencing_token),
                since: attempt.map(|attempt| timestamp(attempt.granted_us)),
                waiting: gate.waiters.len() as u64,
            })
        };
        gates.into_iter().filter_map(view).take(LOCKS).collect()
    }

    /// What keeps this namespace's work from starting on time, the worst first.
    pub fn findings(&self, namespace: &str, now: Now) -> Vec<Finding> {
        let broken = self.broken.iter().filter_map(|(id, cause)| {
            let job =
                self.state.jobs.get(id).filter(|job| &*job.latest().namespace == namespace)?;
            Some(finding(
                Level::Error,
                "broken",
                format!("Job {} cannot fire: {cause}.", job.spec().name),
            ))
        });
        let mut findings: Vec<Finding> = broken.take(FINDINGS).collect();
        findings.extend(self.backlog_findings(namespace, now).take(FINDINGS));
        findings.extend(self.gate_findings(namespace, now).take(FINDINGS));
        findings.extend(
            self.workers(namespace, now)
                .iter()
                .flat_map(|worker| worker_findings(worker, now))
                .take(FINDINGS),
        );
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
        findings
    }

    fn backlog_findings<'a>(
        &'a self,
        namespace: &'a str,
        now: Now,
    ) -> impl Iterator<Item = Finding> {
        let benches = self.queues_of(namespace).flat_map(|(_, queue)| {
            queue.benches.iter().filter_map(|(class, bench)| {
                Some((
                    &*queue.name,
                    (**class).clone(),
                    bench.ages.first()?.0,
                    bench.ages.len() as u64,
                ))
            })
        });
        benches.chain(self.stranded(namespace)).filter_map(move |(queue, class, since, tasks)| {
            let why = self.explain_workers(namespace, queue, &class, None, now);
            let level = match &*why.cause {
                "no_worker" | "no_handler" | "placement" => Level::Error,
                _ if now.wall - since < NOTABLE_WAIT => return None,
                _ => Level::Warning,
            };
            let sentence = format!(
                "{} Waiting: {}, the oldest for {}.",
                why.sentence,
                count(tasks, "task"),
                span(now.wall - since)
            );
            Some(finding(level, &why.cause, sentence))
        })
    }

    /// Locks with a line, and limits that hold everything back. A limit that paces work is doing its job.
    fn gate_findings<'a>(&'a self, namespace: &'a str, now: Now) -> impl Iterator<Item = Finding> {
        self.line.gates.iter().filter_map(move |(key, gate)| {
            let outside = gate.holders.first().filter(|at| {
                self.state
                    .task(**at)
                    .and_then(|task| task.waiting.as_ref())
                    .is_some_and(|waiting| !waiting.lock_holder.is_empty())
                    && self.state.attempt(**at).is_none()
            });
            let at = match key {
                GateKey::Lock(of, _) if &**of == namespace => {
                    outside.copied().or(gate.waiters.first().map(|rank| rank.at))?
                }
                GateKey::Limit(of, _) if &**of == namespace && self.capacity(key) == 0 => {
                    gate.waiters.first()?.at
                }
                _ => return None,
            };
            let (entry, run) = (self.line.entries.get(&at)?, self.state.runs.get(&at.run)?);
            let (waited, why) = (now.wall - entry.rank.since, self.explain_task(at, run, now));
            let sentence = format!(
                "Run {} of job {} has waited {}. {}",
                at.run,
                run.definition.spec.name,
                span(waited),
                why.sentence
            );
            (waited >= NOTABLE_WAIT).then(|| finding(Level::Warning, &why.cause, sentence))
        })
    }
}

fn worker_findings(worker: &v1::Worker, now: Now) -> Vec<Finding> {
    let (name, offset) = (&worker.name, worker.clock_offset.micros());
    let (mut findings, silence) = (Vec::new(), now.wall - worker.last_seen.micros());
    if offset.unsigned_abs() > SKEW as u64 {
        let (by, side) =
            (span(offset.saturating_abs()), if offset > 0 { "ahead of" } else { "behind" });
        findings.push(finding(
            Level::Warning,
            "clock_skew",
            format!("Worker {name}'s clock is {by} {side} the leader's."),
        ));
    }
    match worker.state() {
        WorkerState::Silent if silence >= NOTABLE_WAIT => {
            let sentence = format!(
                "Worker {name} has been silent for {}, with {}.",
                span(silence),
                count(worker.running, "attempt")
            );
            findings.push(finding(Level::Warning, "silent_worker", sentence));
        }
        WorkerState::Starved => {
            findings.push(finding(
                Level::Warning,
                "worker_starved",
                format!("Worker {name} claims nothing: {}.", worker.reason),
            ));
        }
        _ => {}
    }
    findings
}
