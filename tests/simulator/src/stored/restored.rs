//! The journal of a cluster that begins with a restore, which only an empty one can take.

use duely_core::{
    AccessChange, CheckedApply, Command, Input, Node, Now, RequestId, backup_records,
};
use duely_proto::fence::{Fence, Read};
use duely_proto::store::event::Kind;
use duely_proto::store::{BackupRecord, Batch};
use duely_proto::time::{SECOND, timestamp};
use duely_proto::v1::restore_request::Step;
use duely_proto::v1::{self, BackupPart, RestoreBegin, RestoreRequest};
use duely_proto::wire::MasterInfo;
use duely_proto::{DEFAULT, backup, formats};

use super::part::Part;
use crate::fuzz::records::{go_on, replay, serve, take_over};
use crate::snapshots;
use crate::world::START_TIME;

const DAY: i64 = 86_400 * SECOND;
const BACKUP: u64 = 7;
const TWO_JOBS: &str = "jobs: [{name: a, run: {handler: work}}, {name: b, run: {handler: work}}]";

/// A leader with no workers, and its journal.
struct Lone {
    node: Node,
    now: Now,
    journal: Vec<Vec<u8>>,
}

impl Lone {
    fn lead(mut journal: Vec<Vec<u8>>) -> Lone {
        let (node, now) = take_over(&mut journal);
        let mut lone = Lone { node, now, journal };
        let master = MasterInfo { format: formats::NEWEST, ..<_>::default() };
        lone.ask(Command::MastersListed(vec![master]));
        lone
    }

    /// A refusal shows as a kind of event that the data set lacks.
    fn ask(&mut self, command: Command) {
        let id = RequestId(self.journal.len() as u64);
        self.node.step(self.now, Input::Request { id, actor: "admin".into(), command });
        serve(&mut self.node, self.now, &mut self.journal);
    }

    fn restore(&mut self, id: u64, step: Step) {
        let request = RestoreRequest { id, step: Some(step), ..<_>::default() };
        self.ask(Command::Restore { request, has_history: false });
    }
}

/// The first few batches that end a run, less what history does not keep.
fn history(journal: &[Vec<u8>]) -> Vec<Batch> {
    let mut fence = Fence::default();
    let batches = journal.iter().zip(0..).filter_map(|(record, offset)| {
        let Read::Batch { batch, .. } = fence.read(offset, record).ok()? else { return None };
        let mut batch = batch.decode().ok()?;
        batch.events.retain(|it| matches!(it.kind, Some(Kind::TaskSettled(_) | Kind::RunEnded(_))));
        Some(batch).filter(|batch| batch.events.len() > 1)
    });
    batches.take(3).collect()
}

/// The steps that stage a backup of the source's first snapshot.
fn back_up(source: &Part) -> Vec<Step> {
    let snapshot = snapshots::read(&source.snapshots[..1]).expect("it is sound");
    let taken = Some(timestamp(START_TIME));
    let part = BackupPart { backup: BACKUP, partitions: 1, taken, ..<_>::default() };
    let mut records = Vec::from_iter(backup_records(&snapshot, part));
    let history = history(&source.journal[..snapshot.position().offset as usize]);
    records.push(BackupRecord { history, last: true, ..<_>::default() });
    let parts = Vec::from_iter(records[0].summary.clone());
    let record = |(record, index)| {
        let record = BackupRecord { backup: BACKUP, index, ..record };
        Step::Record(backup::encode(backup::FIRST_FORMAT, &record))
    };
    let begin = Step::Begin(RestoreBegin { parts, resume: false });
    [begin].into_iter().chain(records.into_iter().zip(0..).map(record)).collect()
}

/// Someone signs in twice. One restore is given up, and the next finishes. Then a leader dies during
/// a large apply.
pub(super) fn of(source: &Part) -> Part {
    let mut lone = Lone::lead(Vec::new());
    // A sign-in forgets the secrets that ended long ago.
    for hash in [[1; 32], [2; 32]] {
        let groups = vec!["staff".into()];
        lone.ask(Command::Access(AccessChange::SignIn { groups, lifetime_us: SECOND, hash }));
        lone.now.wall += 40 * DAY;
    }

    let (mut lone, steps) = (Lone::lead(lone.journal), back_up(source));
    for (id, last) in [(1, Step::Abandon(<_>::default())), (2, Step::Finish(<_>::default()))] {
        steps.iter().cloned().chain([last]).for_each(|step| lone.restore(id, step));
    }
    let restored = replay(&lone.journal).0.snapshot().expect("nothing is staged");

    let mut lone = Lone::lead(lone.journal);
    let jobs = duely_spec::parse("two.yaml", TWO_JOBS.as_bytes()).expect("it is valid").jobs;
    let file = v1::ApplyRequest { jobs, ..<_>::default() };
    let basis = lone.node.leader().expect("it leads").apply_basis(DEFAULT).in_slices_of(1);
    let plan = basis.plan(1, CheckedApply::new(file).expect("it is valid"));
    for step in plan.expect("nothing is against it").0.into_iter().take(2) {
        lone.ask(Command::ApplyStep(Box::new(step)));
    }
    let Lone { mut node, now, mut journal } = Lone::lead(lone.journal);
    go_on(&mut node, now, SECOND, &mut journal);
    Part { journal, snapshots: restored.chunks(1).collect() }
}
