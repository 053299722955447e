//! The jobs that workers' code declares.
//!
//! A worker's start applies its jobs. During a rolling deploy both versions of the code keep
//! starting, so a start does not bring back an earlier version of a job while a live worker declares
//! the current one. Once none does, the job follows the worker that started last, which is how a
//! deploy is rolled back. The same holds for a job's name, when newer code has renamed it.

mod names;
mod parse;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use duely_proto::direct::Declaration;
use duely_proto::v1::{ApplyRequest, JobSpec};
use duely_proto::wire::WorkerInfo;
use names::Names;
use parse::{Declared, DeclaredJob, error, parse};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::backups::check_not_restoring;
use crate::command::CheckedApply;
use crate::context::Context;
use crate::formats::Formats;
use crate::jobs::{JobEditor, rename_to};
use crate::queues::Queues;
use crate::refusal::{Refusal, RefusalKind};
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::{Job, State, Worker, WorkerId};
use crate::time::{Mono, Span};
use crate::workers::{Objection, Workers};

/// For how long no live worker must have declared a job's version before the job leaves it. A
/// replica that merely restarts is back by then.
const FOLLOW_AFTER: Span = Span::secs(5);
const REVIEW_EVERY: Span = Span::secs(1);

/// A namespace, and a job's name.
type JobName = (String, String);

#[derive(Default)]
pub(crate) struct Declarations {
    /// Of each direct worker that has said hello to this leader.
    by_worker: BTreeMap<WorkerId, Arc<Declared>>,
    /// By the hash of their text, so that replicas' jobs are read only once.
    read: BTreeMap<[u8; 32], Weak<Declared>>,
    /// Since when live workers have declared only other versions of these jobs.
    outdated: BTreeMap<JobName, Mono>,
    /// A sentence for each job that is not as live workers declare it, and will not become so.
    overruled: BTreeMap<JobName, String>,
    needs_review: bool,
    next_review: Mono,
}

/// What applying jobs takes.
pub(crate) struct Applier<'a> {
    pub cx: &'a mut Context,
    pub schedules: &'a mut Schedules,
    pub runs: &'a mut Runs,
    pub queues: &'a Queues,
    pub formats: &'a Formats,
}

impl Declarations {
    /// Each job that is not as its code declares it, with the reason.
    pub fn overruled<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        let own = self.overruled.iter().filter(move |((of, _), _)| of == namespace);
        own.map(|((_, job), sentence)| (job.as_str(), sentence.as_str()))
    }

    /// Jobs or live workers have changed.
    pub fn review_soon(&mut self) {
        self.needs_review = true;
    }

    /// Takes the declaration in a hello, and gives the warnings for the worker's log. The jobs are
    /// applied only if the worker has yet to join, so a reconnection changes nothing.
    pub fn take(
        &mut self,
        applier: Applier,
        workers: &Workers,
        info: &WorkerInfo,
        declaration: Option<Box<Declaration>>,
    ) -> Result<Vec<String>, Objection> {
        if !info.direct {
            return Ok(Vec::new());
        }
        let (id, declared) = (WorkerId(info.id), self.read(declaration, &info.queue)?);
        let mut warnings = Vec::new();
        if !applier.cx.state().workers.contains_key(&id) {
            warnings.clone_from(&declared.warnings);
            let jobs = self.plan(applier.cx.state(), workers, info, &declared, &mut warnings)?;
            applier.apply(info, &declared, &jobs).map_err(|refusal| blame(refusal, &declared))?;
        }
        self.by_worker.insert(id, declared);
        self.needs_review = true;
        Ok(warnings)
    }

    fn read(
        &mut self,
        declaration: Option<Box<Declaration>>,
        queue: &str,
    ) -> Result<Arc<Declared>, Objection> {
        let declaration = declaration.unwrap_or_default();
        let text = declaration.encode_length_delimited_to_vec();
        let hash = Sha256::new().chain_update(text).chain_update(queue).finalize().into();
        if let Some(known) = self.read.get(&hash).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let declared = Arc::new(parse(&declaration, queue).map_err(Objection::Invalid)?);
        self.read.retain(|_, known| known.strong_count() > 0);
        self.read.insert(hash, Arc::downgrade(&declared));
        Ok(declared)
    }

    /// The jobs that a starting worker changes.
    fn plan<'a>(
        &self,
        state: &State,
        workers: &Workers,
        info: &WorkerInfo,
        declared: &'a Declared,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<&'a DeclaredJob>, Objection> {
        let (mut jobs, mut errors) = (Vec::new(), Vec::new());
        let names = Names { state, namespace: &info.namespace, declared };
        for (name, wanted) in &declared.jobs {
            let Some(job) = names.standing(&wanted.spec) else {
                jobs.push(wanted);
                continue;
            };
            let is_same = names.agree(&wanted.spec, &job.spec());
            match (is_owner(declared, job), job.is_declared) {
                (true, _) if is_same => {}
                (true, _) if has_old_name(job, wanted) && self.is_in_use(state, workers, job) => {
                    warnings.push(format!(
                        "job {name:?} has been renamed, and stays {:?} for as long as other workers \
                         declare that",
                        job.spec().name
                    ));
                }
                (true, _)
                    if is_earlier(names, job, wanted) && self.is_in_use(state, workers, job) =>
                {
                    warnings.push(format!(
                        "job {name:?} stays at version {} for as long as other workers declare \
                         that; this code declares an earlier version",
                        job.latest().number
                    ));
                }
                (true, _) => jobs.push(wanted),
                _ if declared.take_over => jobs.push(wanted),
                (false, true) => errors.push(error(
                    name,
                    format!(
                        "name: application {:?} declares this job; rename it, or take it over",
                        job.owner
                    ),
                )),
                (false, false) => warnings.extend((!is_same).then(|| overruled(declared, job))),
            }
        }
        if errors.is_empty() { Ok(jobs) } else { Err(Objection::Invalid(errors)) }
    }

    /// Whether a live worker declares the job's current version, or may do so.
    fn is_in_use(&self, state: &State, workers: &Workers, job: &Job) -> bool {
        let spec = job.spec();
        let mut others = live_direct(state, workers)
            .filter(|worker| *worker.info.namespace == *job.latest().namespace);
        others.any(|worker| {
            self.by_worker.get(&worker.id()).is_none_or(|declared| {
                let names = Names { state, namespace: &worker.info.namespace, declared };
                is_owner(declared, job)
                    && declared.jobs.get(&spec.name).is_some_and(|it| names.agree(&it.spec, &spec))
            })
        })
    }

    /// Has each job that no live worker declares as it stands follow the worker that started last.
    pub fn review(&mut self, mut applier: Applier, workers: &Workers) {
        let now = applier.cx.mono();
        if !self.needs_review || now < self.next_review {
            return;
        }
        let state = applier.cx.state().clone();
        self.by_worker.retain(|id, _| state.workers.contains_key(id));
        let before = std::mem::take(&mut self.outdated);
        self.overruled.clear();
        let mut seen = BTreeSet::new();
        for (worker, declared) in self.newest_first(&state, workers) {
            let (namespace, mut due) = (&worker.info.namespace, Vec::new());
            let names = Names { state: &state, namespace, declared: &declared };
            for wanted in declared.jobs.values() {
                let differs = |job: &&Arc<Job>| !names.agree(&wanted.spec, &job.spec());
                let Some(job) = names.standing(&wanted.spec).filter(differs) else { continue };
                let key = (namespace.clone(), job.spec().name.clone());
                if !is_owner(&declared, job) {
                    self.overruled.insert(key, overruled(&declared, job));
                } else if seen.insert(key.clone()) && !self.is_in_use(&state, workers, job) {
                    let since = before.get(&key).copied().unwrap_or(now);
                    self.outdated.insert(key, since);
                    due.extend((now - since >= FOLLOW_AFTER).then_some(wanted));
                }
            }
            if let Err(refusal) = applier.reborrow().apply(&worker.info, &declared, &due) {
                for DeclaredJob { spec: JobSpec { name, .. }, .. } in due {
                    let sentence = format!("job {name:?} cannot follow its code: {refusal}");
                    self.overruled.insert((namespace.clone(), name.clone()), sentence);
                }
            }
        }
        (self.needs_review, self.next_review) = (!self.outdated.is_empty(), now + REVIEW_EVERY);
    }

    /// One live worker for each declaration of a namespace: the one that joined last.
    fn newest_first<'a>(
        &self,
        state: &'a State,
        workers: &'a Workers,
    ) -> Vec<(&'a Worker, Arc<Declared>)> {
        let mut live: Vec<_> = live_direct(state, workers).collect();
        live.sort_by_key(|worker| std::cmp::Reverse(worker.joined));
        let mut seen = BTreeSet::new();
        (live.into_iter())
            .filter_map(|worker| Some((worker, self.by_worker.get(&worker.id())?.clone())))
            .filter(|(worker, declared)| {
                seen.insert((&worker.info.namespace, Arc::as_ptr(declared)))
            })
            .collect()
    }
}

impl Applier<'_> {
    fn reborrow(&mut self) -> Applier<'_> {
        let Applier { cx, schedules, runs, queues, formats } = self;
        Applier { cx, schedules, runs, queues, formats }
    }

    fn apply(
        self,
        info: &WorkerInfo,
        declared: &Declared,
        jobs: &[&DeclaredJob],
    ) -> Result<(), Refusal> {
        if jobs.is_empty() {
            return Ok(());
        }
        check_not_restoring(self.cx)?;
        let (actor, namespace) = (format!("worker {}", info.name), info.namespace.as_str());
        // A deploy that is rolled back takes its rename back too.
        let names = Names { state: self.cx.state(), namespace, declared };
        let undone = Vec::from_iter(jobs.iter().filter_map(|wanted| {
            let job = names.standing(&wanted.spec).filter(|job| has_old_name(job, wanted))?;
            Some(rename_to(job, &wanted.spec, true))
        }));
        JobEditor::new(self.cx, self.schedules, self.runs, &actor).rename_jobs(namespace, undone);
        // A start neither lifts an operator's pause nor brings back one that was lifted.
        let names = Names { state: self.cx.state(), namespace, declared };
        let spec = |job: &&DeclaredJob| {
            let is_new = names.standing(&job.spec).is_none();
            JobSpec {
                paused: (is_new && job.starts_paused).then_some(true),
                ..names.meant(&job.spec)
            }
        };
        let checked = CheckedApply::new(ApplyRequest {
            namespace: info.namespace.clone(),
            owner: declared.owner.clone(),
            jobs: jobs.iter().map(spec).collect(),
            force: true,
            ..ApplyRequest::default()
        })?;
        let mut editor = JobEditor::new(self.cx, self.schedules, self.runs, &actor);
        let checked = CheckedApply { is_declared: true, ..checked };
        editor.apply(self.queues, self.formats, checked).map(drop)
    }
}

fn live_direct<'a>(state: &'a State, workers: &'a Workers) -> impl Iterator<Item = &'a Worker> {
    let live = workers.all(state).filter(|(worker, session)| worker.info.direct && session.is_live);
    live.map(|(worker, _)| worker)
}

fn is_owner(declared: &Declared, job: &Job) -> bool {
    job.is_declared && job.owner == declared.owner
}

fn is_earlier(names: Names, job: &Job, wanted: &DeclaredJob) -> bool {
    let meant = names.meant(&wanted.spec);
    job.versions.iter().any(|version| *version.definition().spec == meant)
}

/// Whether the code knows the job by the name that newer code has renamed it from.
fn has_old_name(job: &Job, wanted: &DeclaredJob) -> bool {
    job.spec().renamed_from == wanted.spec.name
}

fn overruled(declared: &Declared, job: &Job) -> String {
    let holder = match job.is_declared {
        true => format!("application {:?}", job.owner),
        false => "a file".into(),
    };
    format!(
        "job {:?} belongs to {holder}, so what application {:?} declares for it is not applied; \
         take it over to change that",
        job.spec().name,
        declared.owner
    )
}

/// Pins an apply's refusal on the job that it names, so that an SDK can name the function.
fn blame(refusal: Refusal, declared: &Declared) -> Objection {
    let rest = |name: &String| refusal.message.strip_prefix(&format!("job {name:?}: "));
    let named = declared.jobs.keys().find_map(|name| Some(error(name, rest(name)?)));
    match named.filter(|_| refusal.kind == RefusalKind::Invalid) {
        Some(error) => Objection::Invalid(vec![error]),
        None => refusal.into(),
    }
}
