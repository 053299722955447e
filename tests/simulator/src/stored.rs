//! A stored data set: a journal that uses every kind of event, and snapshots of it that use every
//! kind of entry. In each file, every Kafka message follows its length as a protobuf varint.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use duely_core::{Config, Input, Node, Now, Snapshot, State, list_steps, topic_readers};
use duely_proto::bodies::full_size;
use duely_proto::fence::{Fence, Read};
use duely_proto::store::{SnapshotChunk, SnapshotEntry};
use duely_proto::time::{Micros, SECOND};
use duely_proto::{DEFAULT, RunId, frame, v1};
use prost::Message;

use crate::random::Random;
use crate::scenario::Scenario;
use crate::world::{START_TIME, World};
use crate::{bodies, events, fields, snapshots, workload};

/// How many kinds of event and of snapshot entry there are in the format that is written today.
const EVENT_KINDS: usize = 54;
const ENTRY_KINDS: usize = 14;
/// How many different kinds and states of step one snapshot has at least.
const STEP_VARIETY: usize = 6;

/// They lead to the kinds of event that random jobs seldom do.
const RARE_JOBS: &str = r#"
jobs:
  - name: release
    steps:
      - {name: build, run: {handler: work}, mode: map}
      - {name: settle, after: [build], sleep: 1s}
  - {name: order, run: {handler: workflow}, mode: sharded, shards: 2}
  - {name: export, run: {http: {url: "http://service.test/", async: true}}, stall_timeout: 1s}
  - name: digest
    run: {handler: work}
    trigger: {kafka: {topic: orders}, batch: {size: 3, wait: 1s}}
    params: {account: a}
    rate: {limit: 8/s, key: "{account}"}
  - {name: report, run: {handler: work}, needs: [{job: digest}], needs_timeout: 2s, deadline: 1s}
"#;

/// What a data set turned out to hold.
pub struct Opened {
    pub event_kinds: usize,
    pub entry_kinds: usize,
    /// The state at each snapshot and at the end, in words.
    pub contents: String,
}

fn kind_of(message: &impl Message) -> Option<u64> {
    Some(fields::split(&message.encode_to_vec())?.first()?.0)
}

/// Panics if a field is dropped in reading, as one would be whose number or type has changed.
fn event_kinds(journal: &[Vec<u8>]) -> BTreeSet<u64> {
    let (mut fence, mut kinds) = (Fence::default(), BTreeSet::new());
    for (record, offset) in journal.iter().zip(0..) {
        if let Read::Batch { batch: encoded, .. } = fence.read(offset, record).expect("it is sound")
        {
            let batch = encoded.decode().expect("it is sound");
            assert_eq!(batch.encoded_len(), encoded.0.len(), "the batch at {offset} loses a field");
            kinds.extend(batch.events.iter().map(|event| kind_of(event).expect("a known kind")));
        }
    }
    kinds
}

fn entry_kinds(chunk: &[u8]) -> BTreeSet<u64> {
    let chunk: SnapshotChunk = frame::decode(frame::SNAPSHOT, chunk).expect("it is sound");
    let kind = |bytes: Vec<u8>| {
        let entry = SnapshotEntry::decode(&bytes[..]).expect("it is sound");
        assert_eq!(entry.encoded_len(), bytes.len(), "{entry:?} loses a field");
        kind_of(&entry).expect("a known kind")
    };
    fields::undelimit(&chunk.piece).into_iter().map(kind).collect()
}

/// Reads on from a snapshot or from the start, and shows each state on the way.
fn follow(from: Option<Snapshot>, journal: &[Vec<u8>], mut each: impl FnMut(&Node)) -> State {
    let mut node = Node::new(Config::default(), [0; 32], from);
    for (payload, offset) in journal.iter().cloned().zip(0..) {
        node.step(Now::default(), Input::Journal { offset, appended: None, payload });
        each(&node);
    }
    node.state().clone()
}

/// The steps of each unfinished run, but for those that the first format has too.
fn steps_of_runs(state: &State) -> Vec<(RunId, v1::ListStepsResponse)> {
    let list = |id: RunId| {
        let request = v1::ListStepsRequest { id: id.to_string(), ..<_>::default() };
        let mut listed = list_steps(state, &request).expect("it is unfinished");
        listed.steps.retain(|step| step.kind() != v1::StepKind::Task);
        (id, listed)
    };
    state
        .find_runs(DEFAULT, &<_>::default(), RunId::MAX, 1_000, START_TIME)
        .into_iter()
        .map(list)
        .collect()
}

/// How many kinds and states of step there are. `None` without a signal that no step has taken.
fn variety_of_steps(chunk: &[u8]) -> Option<usize> {
    let runs = steps_of_runs(snapshots::read(&[chunk.to_vec()])?.state());
    let steps = runs.iter().flat_map(|(_, listed)| &listed.steps);
    let variety = BTreeSet::from_iter(steps.map(|step| (step.kind, step.state))).len();
    runs.iter().any(|(_, listed)| !listed.unread_signals.is_empty()).then_some(variety)
}

fn describe(state: &State, offset: i64, text: &mut String) -> std::fmt::Result {
    let (results, submit) = (state.results_offset(), state.submit_offset());
    writeln!(text, "journal {offset}, results {results}, submit {submit}")?;
    let request = v1::ListJobsRequest { namespace: DEFAULT.into(), ..<_>::default() };
    for job in state.list_jobs(&request, START_TIME).jobs {
        let v1::Job { name, version, paused, pending, .. } = job;
        writeln!(text, "  job {name} version {version}, paused {paused}, {pending} pending")?;
    }
    let runs = state.find_runs(DEFAULT, &<_>::default(), RunId::MAX, 1_000, START_TIME);
    writeln!(text, "  runs {:?}", runs.iter().map(|id| id.0).collect::<Vec<_>>())?;
    for (id, listed) in steps_of_runs(state) {
        for step in &listed.steps {
            let (name, kind, state) = (&step.name, step.kind().word(), step.state().word());
            writeln!(
                text,
                "  step {name} of {id}: {kind}, {state}, {} bytes",
                full_size(&step.result)
            )?;
        }
        listed.unread_signals.iter().try_for_each(|it| writeln!(text, "  signal {it} to {id}"))?;
    }
    for v1::Attempt { run, task, number, worker, started, .. } in state.running_attempts(DEFAULT) {
        writeln!(
            text,
            "  attempt {number} of {run} {task} on {worker} since {}",
            started.micros()
        )?;
    }
    for reader in topic_readers(state) {
        writeln!(
            text,
            "  job {} reads {} from {:?}",
            reader.job_name, reader.topic, reader.offsets
        )?;
    }
    let directory = state.directory();
    directory.namespaces().iter().try_for_each(|it| writeln!(text, "  namespace {}", it.name))?;
    directory.tokens().iter().try_for_each(|it| writeln!(text, "  token {}", it.name))?;
    state.calendars(DEFAULT).iter().try_for_each(|it| writeln!(text, "  calendar {}", it.name))
}

/// Opens a data set. Each snapshot, with the journal after it, must give the state that the whole
/// journal gives.
pub fn open(dir: &Path) -> io::Result<Opened> {
    let journal = fields::undelimit(&fs::read(dir.join("journal"))?);
    let (whole, mut contents, mut entries) =
        (follow(None, &journal, |_| {}), String::new(), BTreeSet::new());
    for chunk in fields::undelimit(&fs::read(dir.join("snapshots"))?) {
        entries.extend(entry_kinds(&chunk));
        let snapshot = snapshots::read(&[chunk]).expect("each snapshot is one chunk");
        let offset = snapshot.position().offset;
        assert_eq!(snapshot.state(), &follow(None, &journal[..offset as usize], |_| {}));
        describe(snapshot.state(), offset, &mut contents).map_err(io::Error::other)?;
        assert_eq!(follow(Some(snapshot), &journal, |_| {}), whole);
    }
    describe(&whole, journal.len() as i64, &mut contents).map_err(io::Error::other)?;
    Ok(Opened { event_kinds: event_kinds(&journal).len(), entry_kinds: entries.len(), contents })
}

/// Writes a new data set, from the first busy simulation that uses the whole format.
pub fn write(dir: &Path) -> io::Result<()> {
    let (journal, snapshots) = (0..5_000)
        .find_map(simulate_busy)
        .ok_or(io::Error::other("no simulation uses every kind"))?;
    fs::create_dir_all(dir)?;
    fs::write(dir.join("journal"), fields::delimit(&journal))?;
    fs::write(dir.join("snapshots"), fields::delimit(&snapshots))?;
    fs::write(dir.join("contents.txt"), open(dir)?.contents)
}

type Topic = Vec<Vec<u8>>;

/// Applies the rare jobs, and submits a run of one.
fn run_rare_job(world: &mut World, turn: usize) {
    let jobs = duely_spec::parse("rare.yaml", RARE_JOBS.as_bytes()).expect("it is valid").jobs;
    let (job, input) = (jobs[turn % jobs.len()].name.clone(), world.clients.next_number());
    workload::apply(world, 0, jobs, false);
    let run = v1::Submission { job, input: input.to_string(), ..<_>::default() };
    world.after(SECOND / 20, |world| workload::submit(world, 0, vec![run]));
}

fn simulate_busy(seed: u64) -> Option<(Topic, Topic)> {
    let mut rng = Random::new(seed);
    let mut world = World::new(Scenario::busy(&mut rng), rng, false);
    for tick in 0..50 {
        world.after(tick * SECOND / 8, move |world| {
            workload::administer(world, 0);
            workload::operate(world, 0);
            bodies::renew_any(world, 0);
            if tick % 2 == 0 {
                events::requests::act(world, 0);
            }
            if tick % 4 == 2 {
                run_rare_job(world, tick as usize / 4);
            }
        });
    }
    crate::run(&mut world);
    let journal = world.finish().partitions.remove(0).journal;
    if event_kinds(&journal).len() < EVENT_KINDS {
        return None;
    }
    let mut all = Vec::new();
    follow(None, &journal, |node| {
        all.extend(node.snapshot().and_then(|snapshot| snapshot.chunks(all.len() as u64).next()));
    });
    let all: Vec<_> = all.into_iter().map(|chunk| (entry_kinds(&chunk), chunk)).collect();
    let (mut chosen, mut covered) = (Vec::new(), BTreeSet::new());
    while covered.len() < ENTRY_KINDS {
        let news = |(kinds, _): &&(BTreeSet<u64>, _)| kinds.difference(&covered).count();
        let (kinds, best) = all.iter().max_by_key(news).filter(|best| news(best) > 0)?;
        covered.extend(kinds);
        chosen.push(best.clone());
    }
    // Those may all be from before the format was raised.
    let varieties = all.iter().filter_map(|(_, chunk)| Some((variety_of_steps(chunk)?, chunk)));
    let (_, with_steps) = varieties.max().filter(|(variety, _)| *variety >= STEP_VARIETY)?;
    chosen.extend([with_steps.clone(), all.last()?.1.clone()]);
    Some((journal, chosen))
}
