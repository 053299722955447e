use duely_history::Error;
use duely_proto::bodies::Reference;
use duely_proto::store::event::Kind;
use duely_proto::store::{BodyChunk, BodyHeld, RestoreDropped};
use duely_proto::v1::{Attempt, AttemptState, Run, RunState};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId, limits};

use crate::backups::{staged, write};
use crate::rig::*;

/// Above what a signed column holds.
const BODY: u64 = u64::MAX - 7;

fn chunks(run: u64, body: u64, text: &str) -> Vec<Kind> {
    let chunk = |(index, data): (usize, &[u8])| {
        let position = (index * limits::BODY_CHUNK) as u32;
        Kind::BodyChunk(BodyChunk { run, body, position, data: data.into() })
    };
    text.as_bytes().chunks(limits::BODY_CHUNK).enumerate().map(chunk).collect()
}

fn held(run: u64, body: u64) -> Kind {
    Kind::BodyHeld(BodyHeld { run, body })
}

fn reference(body: u64, text: &str) -> String {
    Reference { body, size: text.len() as u32 }.to_string()
}

/// Three chunks, which part within a character.
fn long() -> String {
    format!("\"{}\"", "é".repeat(300_000))
}

async fn expand(rig: &Rig, run: u64, text: &str) -> Result<String, Error> {
    rig.history.expand(vec![(RunId(run), text.into())], 0).await?.remove(0)
}

async fn has(rig: &Rig, run: u64, body: u64, text: &str) -> bool {
    expand(rig, run, &reference(body, text)).await.is_ok_and(|found| found == text)
}

/// Writes again all that is stale, as a leader would, and gives each chunk's run and length.
async fn renew(rig: &mut Rig) -> Vec<(u64, usize)> {
    let (mut stale, mut renewed) = (rig.history.stale_chunks(), Vec::new());
    while let Some(batch) = stale.next().await.unwrap() {
        renewed.extend(batch.iter().map(|chunk| (chunk.run, chunk.data.len())));
        rig.commit(batch.into_iter().map(Kind::BodyChunk)).await;
    }
    renewed
}

fn count_chunks(rig: &Rig) -> i64 {
    let db = rusqlite::Connection::open(rig.index().join("runs.db")).unwrap();
    db.query_row("SELECT count(*) FROM chunks", [], |row| row.get(0)).unwrap()
}

#[tokio::test]
async fn a_text_is_expanded_once_and_only_for_a_run_that_holds_its_bodies() {
    let mut rig = Rig::new().await;
    let (long, lookalike) = (long(), reference(BODY, &long()));
    let twice = [chunks(1, BODY, &long), chunks(1, BODY, &long)].concat();
    rig.commit([twice, chunks(1, 2, &lookalike), vec![held(2, BODY)]].concat()).await;

    let text = format!(r#"{{"a":{lookalike},"b":{}}}"#, reference(2, &lookalike));
    let expected = format!(r#"{{"a":{long},"b":{lookalike}}}"#);
    assert!(expand(&rig, 1, &text).await.unwrap() == expected);
    let mut expansion = rig.history.expansion(RunId(1), &text, 0).await.unwrap();
    let mut pieces = Vec::new();
    while let Some(piece) = expansion.next().await.unwrap() {
        pieces.push(piece);
    }
    assert!(pieces.len() == 3 && pieces.concat() == expected.as_bytes());

    assert!(has(&rig, 2, BODY, &long).await);
    let missing = "a value of run r-3: it has 600002 bytes, and 0 were found";
    assert_eq!(expand(&rig, 3, &lookalike).await, Err(Error::Missing(missing.into())));
    assert!(matches!(rig.history.expansion(RunId(2), &text, 0).await, Err(Error::Missing(_))));
}

#[tokio::test]
async fn a_body_that_is_not_exactly_its_size_is_missing() {
    let (mut rig, long) = (Rig::new().await, long());
    let mut torn = chunks(1, 1, &long);
    torn.remove(1);
    rig.commit([torn, chunks(1, 2, "12345")].concat()).await;
    let missing = "a value of run r-1: it has 600002 bytes, and 337858 were found";
    assert_eq!(expand(&rig, 1, &reference(1, &long)).await, Err(Error::Missing(missing.into())));
    for (body, size) in [(1, 337_858), (2, 4), (2, 6)] {
        let wrong = expand(&rig, 1, &Reference { body, size }.to_string()).await;
        assert!(matches!(wrong, Err(Error::Missing(_))), "{body}, {size}");
    }
}

#[tokio::test]
async fn a_read_waits_for_history_only_if_its_body_is_missing() {
    let mut rig = Rig::new().await;
    rig.commit(chunks(1, 1, "old")).await;
    let (history, next) = (rig.history.clone(), rig.history.position() + 1);
    let read = |body, text| history.expand(vec![(RunId(1), reference(body, text))], next);
    assert_eq!(read(1, "old").await, Ok(vec![Ok("old".into())]));
    let (late, _) = tokio::join!(read(2, "new"), rig.write(now(), chunks(1, 2, "new")));
    assert_eq!(late, Ok(vec![Ok("new".into())]));
}

#[tokio::test]
async fn a_body_goes_with_its_last_holder_and_holds_the_trim_point_until_then() {
    let (mut rig, old) = (Rig::new().await, now() - 48 * HOUR);
    rig.history.stop().await;
    rig.write(old, chunks(1, 1, "own")).await;
    let shared = rig.write(old + HOUR, chunks(1, 2, "shared")).await;
    rig.write(old + 2 * HOUR, [held(2, 2), succeeded(1)]).await;
    rig.write(now(), [succeeded(3)]).await;
    rig.restart().await;

    eventually("the purge", async || rig.history.trim_point() == Some(shared)).await;
    assert!(has(&rig, 2, 2, "shared").await && !has(&rig, 1, 2, "shared").await);
    assert_eq!(count_chunks(&rig), 1);

    let last_old = rig.write(old + 3 * HOUR, [succeeded(2)]).await;
    eventually("the body to go", async || count_chunks(&rig) == 0).await;
    let has_moved =
        async || rig.history.trim_point().is_some_and(|it| it > shared && it <= last_old);
    eventually("the trim point to move", has_moved).await;
}

#[tokio::test]
async fn a_run_that_is_retried_as_it_expires_keeps_its_bodies() {
    let mut rig = Rig::new().await;
    rig.write(now() - 24 * HOUR, [chunks(1, 1, "kept"), vec![succeeded(1)]].concat()).await;
    rig.settle().await;
    eventually("the run to expire", async || rig.ids().await.is_empty()).await;
    rig.commit([reopened(1)]).await;
    assert!(has(&rig, 1, 1, "kept").await);
}

#[tokio::test]
async fn only_the_old_rows_of_unfinished_runs_are_renewed_and_a_rebuild_needs_no_others() {
    let (mut rig, old, long) = (Rig::new().await, now() - 48 * HOUR, long());
    let first = rig.write(old, [chunks(1, BODY, &long), vec![held(2, BODY)]].concat()).await;
    let of_finished = rig.write(old + HOUR, chunks(3, 3, "finished")).await;
    rig.write(old + 2 * HOUR, chunks(4, 4, "at the mark")).await;
    rig.commit([chunks(5, 5, "recent"), vec![succeeded(3)]].concat()).await;
    eventually("a trim point", async || rig.history.trim_point() == Some(first)).await;

    assert_eq!(renew(&mut rig).await, [(1, 262_144), (1, 262_144), (1, 75_714), (2, 0)]);
    assert_eq!(renew(&mut rig).await, []);
    eventually("it to move", async || rig.history.trim_point() == Some(of_finished)).await;

    rig.history.stop().await;
    std::fs::remove_dir_all(rig.index()).unwrap();
    rig.backend.topics.trim(&rig.backend.names.journal(0), of_finished as u64).await.unwrap();
    rig.restart().await;
    rig.settle().await;
    assert!(has(&rig, 1, BODY, &long).await && has(&rig, 2, BODY, &long).await);
    assert!(has(&rig, 3, 3, "finished").await);
}

#[tokio::test]
async fn dropping_bodies_spares_a_finished_run_and_other_holders() {
    let mut rig = Rig::new().await;
    let bodies = [chunks(1, 1, "finished"), chunks(2, 2, "own"), chunks(2, 3, "shared")];
    rig.commit(bodies.concat().into_iter().chain([held(3, 3), succeeded(1)])).await;
    rig.commit([1, 2].map(Kind::BodiesDropped)).await;
    assert!(has(&rig, 1, 1, "finished").await && has(&rig, 3, 3, "shared").await);
    assert!(!has(&rig, 2, 3, "shared").await);
    assert_eq!(count_chunks(&rig), 2);
}

#[tokio::test]
async fn a_deleted_namespace_takes_its_bodies_along() {
    let mut rig = Rig::new().await;
    let theirs = ended(Run { namespace: "a".into(), ..run(1, RunState::Succeeded) });
    rig.commit([chunks(1, 1, "theirs"), chunks(2, 2, "ours"), vec![theirs, succeeded(2)]].concat())
        .await;
    rig.commit([Kind::NamespaceDeleted("a".into())]).await;
    eventually("the body to go", async || count_chunks(&rig) == 1).await;
    assert!(has(&rig, 2, 2, "ours").await);
}

#[tokio::test]
async fn a_backup_carries_bodies_and_a_dropped_restore_leaves_none() {
    let (mut source, long) = (Rig::new().await, long());
    source.commit([chunks(1, BODY, &long), vec![held(2, BODY), succeeded(1)]].concat()).await;
    let export = source.history.export().await.unwrap();
    source.commit([chunks(3, 3, "late"), vec![held(4, BODY)]].concat()).await;

    let mut target = Rig::new().await;
    target.commit(staged(write(&source, export))).await;
    for run in [1, 2, 4] {
        assert!(has(&target, run, BODY, &long).await, "run {run}");
    }
    assert!(has(&target, 3, 3, "late").await);

    target.commit([Kind::RestoreDropped(RestoreDropped { floor: 0 })]).await;
    assert!(!has(&target, 2, BODY, &long).await);
    assert_eq!(count_chunks(&target), 0);
}

#[tokio::test]
async fn released_items_stay_readable_but_no_longer_hold_the_trim_point_even_when_restored() {
    let (mut source, old) = (Rig::new().await, now() - 48 * HOUR);
    let first = source.write(old, [items(1, 0, ["1"])]).await;
    let mark = source.write(old + HOUR, [succeeded(2)]).await;
    eventually("a trim point", async || source.history.trim_point() == Some(first)).await;
    source.commit([Kind::ItemsReleased(1)]).await;
    eventually("it to move", async || source.history.trim_point() == Some(mark)).await;

    let mut target = Rig::new().await;
    target.write(old, staged(write(&source, source.history.export().await.unwrap()))).await;
    let mark = target.write(old + HOUR, [succeeded(3)]).await;
    eventually("the same there", async || target.history.trim_point() == Some(mark)).await;
    for rig in [source, target] {
        assert_eq!(rig.history.items(RunId(1), LIST, 0).await.unwrap().items, ["1"]);
    }
}

#[tokio::test]
async fn outcomes_have_large_results_on_one_line_and_leave_items_as_they_are() {
    let mut rig = Rig::new().await;
    let (text, lookalike) = (format!("\"{}\"", "x".repeat(300_000)), reference(1, "1"));
    let results = format!("[{text},\n{{\"a\":\r\n{text}}},{lookalike}]");
    let result = reference(BODY, &results);
    let attempt = Attempt { result, ..attempt(1, 1, AttemptState::Succeeded) };
    let mapped = settled(TaskId::new(0, Phase::Map, 0), attempt);
    rig.commit([items(1, 0, ["0", &lookalike, "2"]), mapped]).await;
    let lost = rig.history.outcomes(RunId(1), 0, LIST, 3, 3).next().await;
    assert!(matches!(lost, Err(Error::Missing(_))));

    rig.commit(chunks(1, BODY, &results)).await;
    let mut outcomes = rig.history.outcomes(RunId(1), 0, LIST, 3, 3);
    let nested = format!("{{\"a\":{text}}}");
    for (item, result) in [("0", &text), (&lookalike, &nested), ("2", &lookalike)] {
        let line = format!("{{\"item\":{item},\"state\":\"succeeded\",\"result\":{result}}}\n");
        assert!(outcomes.next().await.unwrap() == Some(line.into_bytes()), "item {item}");
    }
    assert_eq!(outcomes.next().await, Ok(None));
}

#[tokio::test]
async fn an_index_without_the_tables_of_bodies_is_kept_and_gains_them() {
    let mut rig = Rig::new().await;
    rig.commit([succeeded(1)]).await;
    rig.history.stop().await;
    let db = rusqlite::Connection::open(rig.index().join("runs.db")).unwrap();
    let older = "DROP TABLE chunks; DROP TABLE holders; DROP TABLE expired_holders;
                 DROP INDEX items_by_offset";
    db.execute_batch(older).unwrap();
    drop(db);

    rig.restart().await;
    rig.commit(chunks(2, 1, "new")).await;
    assert!(has(&rig, 2, 1, "new").await);
    assert_eq!((rig.ids().await, rig.history.stats().rebuilds), (vec![1], 0));
}
