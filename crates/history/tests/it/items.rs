use duely_history::{Error, Outcomes};
use duely_proto::store::TaskSettled;
use duely_proto::store::event::Kind;
use duely_proto::v1::{Attempt, AttemptState, RunState};
use duely_proto::wire::Phase;
use duely_proto::{RunId, TaskId};

use crate::rig::*;

fn mapped(index: u32, number: u32, state: AttemptState, result: &str) -> Kind {
    let attempt = Attempt { result: result.into(), ..attempt(1, number, state) };
    settled(TaskId::new(2, Phase::Map, index), attempt)
}

async fn blocks(mut outcomes: Outcomes) -> Result<Vec<String>, Error> {
    let mut blocks = Vec::new();
    while let Some(block) = outcomes.next().await? {
        blocks.push(String::from_utf8(block).unwrap());
    }
    Ok(blocks)
}

#[tokio::test]
async fn outcomes_follow_the_items_across_chunks_and_batches() {
    let mut rig = Rig::new().await;
    let marked = TaskSettled {
        run: 1,
        task: TaskId::new(2, Phase::Map, 2).0,
        state: RunState::Succeeded.into(),
        ..TaskSettled::default()
    };
    rig.commit([
        items(1, 0, 0..3),
        items(1, 3, 3..7),
        mapped(3, 1, AttemptState::Failed, ""),
        mapped(1, 1, AttemptState::Failed, ""),
        mapped(2, 1, AttemptState::Failed, ""),
        mapped(0, 1, AttemptState::Succeeded, "[\"a\", {\"b\":\n1}]"),
        mapped(1, 2, AttemptState::Succeeded, "[12345678901234567890123,null]"),
        Kind::TaskSettled(Box::new(marked)),
    ])
    .await;

    let text = blocks(rig.history.outcomes(RunId(1), 2, LIST, 7, 2)).await.unwrap().concat();
    let expected = [
        r#"{"item":0,"state":"succeeded","result":"a"}"#,
        r#"{"item":1,"state":"succeeded","result":{"b":1}}"#,
        r#"{"item":2,"state":"succeeded","result":12345678901234567890123}"#,
        r#"{"item":3,"state":"succeeded","result":null}"#,
        r#"{"item":4,"state":"succeeded","result":null}"#,
        r#"{"item":5,"state":"succeeded","result":null}"#,
        r#"{"item":6,"state":"failed","result":null}"#,
    ];
    assert_eq!(Vec::from_iter(text.lines()), expected);

    let chunk = rig.history.items(RunId(1), LIST, 5).await.unwrap();
    assert_eq!((chunk.first, chunk.items.len()), (3, 4));
    assert!(matches!(rig.history.items(RunId(1), LIST, 7).await, Err(Error::Missing(_))));
    // An outcome that is not held must not pass for a failure.
    let unsettled = blocks(rig.history.outcomes(RunId(1), 2, LIST, 7, 1)).await;
    assert_eq!(unsettled, Err(Error::Missing("the outcome of item 4 of run r-1".into())));
}

#[tokio::test]
async fn large_results_come_in_bounded_blocks() {
    let mut rig = Rig::new().await;
    let result = format!("[\"{}\"]", "x".repeat(60_000));
    let tasks = (0..40).map(|index| mapped(index, 1, AttemptState::Succeeded, &result));
    rig.commit(tasks.chain([items(1, 0, 0..40)])).await;

    let blocks = blocks(rig.history.outcomes(RunId(1), 2, LIST, 40, 1)).await.unwrap();
    assert!(blocks.iter().all(|block| block.len() < 400_000));
    let line = |item| format!("{{\"item\":{item},\"state\":\"succeeded\",\"result\":{result}}}\n");
    assert!(blocks.concat() == String::from_iter((0..40).map(line)));
}

#[tokio::test]
async fn ranges_cross_chunks_and_end_at_a_missing_item_or_the_size_limit() {
    let mut rig = Rig::new().await;
    rig.commit([items(1, 0, 0..3), items(1, 3, 3..7)]).await;
    let read = async |max_bytes| {
        let ranges = vec![(LIST, 1..5), (0, 0..0), (LIST, 6..9)];
        let all = rig.history.item_ranges(RunId(1), ranges, max_bytes).await.unwrap();
        Vec::from_iter(all.iter().map(|items| items.concat()))
    };
    assert_eq!(read(100).await, ["1234", "", "6"]);
    assert_eq!(read(2).await, ["12"]);
}
