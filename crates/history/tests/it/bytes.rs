//! What a run costs, and the bound on bytes.

use std::ops::Range;
use std::time::Duration;

use duely_history::{Excess, Needed, Settings};
use duely_proto::store::event::Kind;
use duely_proto::store::{BodyChunk, RunEnded};
use duely_proto::time::{MILLI, timestamp};
use duely_proto::v1::{Attempt, AttemptState, Run, RunState};
use duely_proto::{RunId, TaskId, log_id};
use prost::Message;

use crate::rig::*;

const MIB: u64 = 1 << 20;
const ANYTHING_MAY_GO: Needed = Needed { since: i64::MAX, offset: i64::MAX };

fn index(rig: &Rig) -> rusqlite::Connection {
    rusqlite::Connection::open(rig.index().join("runs.db")).unwrap()
}

fn count(rig: &Rig, sql: &str) -> i64 {
    index(rig).query_row(sql, [], |row| row.get(0)).unwrap()
}

fn live_bytes(rig: &Rig) -> u64 {
    (count(rig, "PRAGMA page_count") - count(rig, "PRAGMA freelist_count")) as u64 * 4096
}

fn plain(id: u64) -> (Run, Attempt) {
    let at = |late: i64| Some(timestamp(1_798_702_687_000_000 + id as i64 * 100 + late));
    let (job, log_id) = ("send-the-weekly-digest".to_owned(), log_id(&id.to_be_bytes()));
    let (due, started, ended) = (at(0), at(366), at(1_250));
    let attempt = Attempt {
        job: job.clone(),
        task: "main".into(),
        offered: due,
        received: due,
        due,
        started,
        ended,
        log_id,
        ..attempt(id, 1, AttemptState::Succeeded)
    };
    (Run { job, due, started, ended: at(19_774), ..run(id, RunState::Succeeded) }, attempt)
}

fn events((run, attempt): (Run, Attempt)) -> [Kind; 2] {
    [settled(TaskId::MIN, attempt), ended(run)]
}

async fn bounded() -> Rig {
    Rig::with(Settings { max_bytes: Some(MIB), ..Settings::default() }).await
}

/// Ends each run in a batch of its own, with 40 kB of input, a second after `origin` for each id.
async fn fill(rig: &mut Rig, origin: i64, ids: Range<u64>) -> Vec<i64> {
    let mut offsets = Vec::new();
    for id in ids {
        let run = Run { input: noise(id, 40_000), ..run(id, RunState::Succeeded) };
        offsets.push(rig.write(origin + id as i64 * 1_000 * MILLI, [ended(run)]).await);
    }
    rig.settle().await;
    offsets
}

#[tokio::test]
async fn a_plain_run_reads_back_whole_from_half_of_its_bytes() {
    let mut rig = Rig::new().await;
    rig.commit((1..2_000).map(plain).flat_map(events)).await;
    for id in [1, 511, 512, 1_999] {
        let (run, attempt) = plain(id);
        assert_eq!(rig.history.run(RunId(id)).await.unwrap().unwrap().run, Some(run));
        assert_eq!(rig.history.attempts(RunId(id), 9).await.unwrap(), [attempt]);
    }
    let (run, attempt) = plain(1_000);
    let stored = count(&rig, "SELECT sum(length(body)) / count(*) FROM runs") as usize;
    assert!(stored * 2 < run.encoded_len() + attempt.encoded_len(), "{stored}");
}

#[tokio::test]
async fn a_sample_has_no_values_and_goes_with_its_last_run() {
    let mut rig = Rig::new().await;
    let (mut first, mut attempt) = plain(1);
    (first.input, first.key, first.result) = ("private".into(), "private".into(), "private".into());
    (attempt.result, attempt.error) = ("private".into(), "private".into());
    first.params.insert("name".into(), "private".into());
    rig.commit(events((first, attempt))).await;
    assert_eq!(count(&rig, "SELECT instr(data, CAST('private' AS BLOB)) FROM samples"), 0);
    assert_ne!(count(&rig, "SELECT instr(data, CAST('weekly' AS BLOB)) FROM samples"), 0);

    rig.write(now() - 48 * HOUR, events(plain(600))).await;
    rig.commit(events(plain(2))).await;
    eventually("the old run to go", async || rig.ids().await == [2, 1]).await;
    assert_eq!(count(&rig, "SELECT count(*) FROM samples"), 1);
    rig.commit([Kind::NamespaceDeleted("default".into())]).await;
    assert_eq!(count(&rig, "SELECT count(*) FROM samples"), 0);
}

#[tokio::test]
async fn the_rows_of_the_first_release_are_kept_and_read() {
    let mut rig = Rig::new().await;
    rig.commit(events(plain(1))).await;
    rig.history.stop().await;
    let [Kind::TaskSettled(settled), Kind::RunEnded(ended)] = events(plain(1)) else { panic!() };
    let db = index(&rig);
    let row = (ended.encode_to_vec(), settled.encode_to_vec());
    db.execute("UPDATE runs SET body = ?, settled = ?", row).unwrap();
    db.execute_batch("DROP TABLE samples; DROP TABLE sizes; PRAGMA user_version = 1").unwrap();
    drop(db);

    rig.restart().await;
    rig.commit(events(plain(2))).await;
    let found: Option<RunEnded> = rig.history.run(RunId(1)).await.unwrap();
    assert_eq!((found, rig.history.stats().rebuilds), (Some(*ended), 0));
    rig.commit([reopened(1)]).await;
    assert_eq!(rig.history.attempts(RunId(1), 9).await.unwrap(), [plain(1).1]);
    assert_eq!((rig.ids().await, count(&rig, "PRAGMA user_version")), (vec![2], 2));
}

#[tokio::test]
async fn the_oldest_runs_go_until_the_index_and_the_journal_fit() {
    let (mut rig, origin) = (bounded().await, now() - HOUR);
    rig.history.keep_needed(ANYTHING_MAY_GO);
    let unfinished = attempt(900, 1, AttemptState::Failed);
    rig.write(origin, [settled(TaskId::MIN, unfinished.clone())]).await;
    let offsets = fill(&mut rig, origin, 1..101).await;
    // 26 of these records are the most that fit.
    let fits = async || live_bytes(&rig) <= MIB && rig.history.trim_point() >= Some(offsets[74]);
    eventually("both to fit", fits).await;
    let ids = rig.ids().await;
    assert!(
        ids.len() >= 12 && ids.iter().rev().copied().eq(101 - ids.len() as u64..101),
        "{ids:?}"
    );
    assert_eq!(rig.history.attempts(RunId(900), 9).await.unwrap(), [unfinished]);

    let reach = rig.history.reach();
    assert!(reach.cut_at > Some(origin + 74_000 * MILLI) && reach.excess.is_none(), "{reach:?}");
    assert!(reach.span < Duration::from_secs(3_700), "{reach:?}");
    rig.restart().await;
    eventually("the cut to be known", async || rig.history.reach().cut_at >= reach.cut_at).await;
}

#[tokio::test]
async fn an_index_that_has_cut_a_run_which_is_then_retried_gets_it_back_from_the_journal() {
    let (mut rig, origin) = (bounded().await, now() - HOUR);
    rig.history.keep_needed(ANYTHING_MAY_GO);
    let failure = attempt(900, 1, AttemptState::Failed);
    let end = [settled(TaskId::MIN, failure.clone()), ended(run(900, RunState::Failed))];
    rig.write(origin, end).await;
    fill(&mut rig, origin, 1..101).await;
    let attempts = async |rig: &Rig| rig.history.attempts(RunId(900), 9).await.ok();
    eventually("the cut", async || attempts(&rig).await == Some(Vec::new())).await;

    rig.write(now(), [reopened(900)]).await;
    eventually("its attempt", async || attempts(&rig).await == Some(vec![failure.clone()])).await;
    assert_eq!(rig.history.stats().rebuilds, 1);
}

#[tokio::test]
async fn what_is_needed_or_unpublished_stays_and_the_excess_is_told() {
    let settings = Settings { max_bytes: Some(MIB), is_published: true, ..Settings::default() };
    let (mut rig, origin) = (Rig::with(settings).await, now() - HOUR);
    let offsets = fill(&mut rig, origin, 1..101).await;
    let holds = async |excess, oldest: u64| {
        let is_told = async || {
            rig.history.reach().excess == Some(excess) && rig.ids().await.last() == Some(&oldest)
        };
        eventually(&format!("{excess:?} from run {oldest}"), is_told).await;
        assert!(rig.history.trim_point() <= Some(offsets[oldest as usize - 1]));
    };
    rig.history.keep_needed(Needed { since: origin + 30_000 * MILLI, offset: i64::MAX });
    holds(Excess::Unpublished, 1).await;
    rig.history.keep_unpublished_from(offsets[9]);
    holds(Excess::Unpublished, 10).await;
    rig.history.keep_unpublished_from(i64::MAX);
    holds(Excess::Needed, 30).await;
    rig.history.keep_needed(Needed { since: i64::MAX, offset: offsets[49] });
    holds(Excess::Needed, 50).await;
}

#[tokio::test]
async fn the_body_of_an_unfinished_run_stays_and_is_renewed_once() {
    let (mut rig, origin) = (bounded().await, now() - HOUR);
    rig.history.keep_needed(ANYTHING_MAY_GO);
    let chunk =
        |at: u32| BodyChunk { run: 900, body: 7, position: at << 18, data: vec![1; 1 << 18] };
    let held = rig.write(origin, (0..6).map(|at| Kind::BodyChunk(chunk(at)))).await;
    fill(&mut rig, origin, 1..41).await;
    let is_told = async || {
        rig.ids().await.len() < 10 && rig.history.reach().excess == Some(Excess::Unfinished)
    };
    eventually("the cut, and the excess", is_told).await;
    let kept = rig.ids().await;
    assert!(kept.len() >= 3 && rig.history.trim_point() == Some(held), "{kept:?}");

    for expected in [6, 0] {
        let (mut search, mut stale) = (rig.history.stale_chunks(), Vec::new());
        while let Some(chunks) = search.next().await.unwrap() {
            stale.extend(chunks.into_iter().filter(|chunk| !chunk.data.is_empty()));
        }
        assert_eq!(stale.len(), expected);
        for chunk in stale {
            rig.commit([Kind::BodyChunk(chunk)]).await;
        }
        eventually("the trim point", async || rig.history.trim_point() > Some(held)).await;
    }
    assert_eq!(rig.ids().await[0], 40);
}

#[tokio::test]
async fn an_end_has_the_attempts_that_came_before_it() {
    let (mut rig, time) = (Rig::new().await, now());
    let failure = |number| attempt(1, number, AttemptState::Failed);
    let end = |number| [settled(TaskId::MIN, failure(number)), ended(run(1, RunState::Failed))];
    rig.write(time, end(1)).await;
    rig.write(time + 1, [reopened(1)]).await;
    rig.write(time + 2, end(2)).await;
    rig.settle().await;
    let found = rig.history.attempts_at_ends(vec![(RunId(1), time), (RunId(1), time + 2)], 9).await;
    assert_eq!(found.unwrap(), [vec![failure(1)], vec![failure(1), failure(2)]]);

    rig.write(time + 3, [ended(run(2, RunState::Cancelled))]).await;
    rig.write(time + 4, [reopened(2)]).await;
    rig.write(time + 5, events(plain(2))).await;
    rig.settle().await;
    assert_eq!(rig.history.attempts_at_ends(vec![(RunId(2), time + 3)], 9).await.unwrap(), [[]]);
}
