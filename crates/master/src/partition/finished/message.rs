//! One message of the topic: a run as `GetRun` gives it in JSON, within Kafka's limit.

use anyhow::{Result, bail};
use duely_backend::MAX_MESSAGE_BYTES;
use duely_history::{Error, History};
use duely_proto::RunId;
use duely_proto::bodies::full_size;
use duely_proto::v1::Run;

use crate::bodies::has_body;

/// The run's inputs and results, each with the field that gives its size if it is left out.
fn values(run: &mut Run) -> impl Iterator<Item = (&mut String, &mut u64)> {
    let own = [(&mut run.input, &mut run.input_size), (&mut run.result, &mut run.result_size)];
    own.into_iter().chain(run.attempts.iter_mut().map(|it| (&mut it.result, &mut it.result_size)))
}

pub(super) async fn json(history: &History, id: RunId, mut run: Run) -> Result<Vec<u8>> {
    duely_core::count_cancelled(&mut run);
    let mut room = MAX_MESSAGE_BYTES;
    for (text, size) in values(&mut run).filter(|(text, _)| has_body(text)) {
        let (length, reference) = (full_size(text), std::mem::take(text));
        *size = length as u64;
        if length <= room {
            match history.expand(vec![(id, reference)], 0).await?.remove(0) {
                Ok(whole) => (*text, *size, room) = (whole, 0, room - length),
                // It had expired before the topic was turned on, or its namespace is deleted.
                Err(Error::Missing(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
    fit(run)
}

/// Leaves out the largest values, and then the oldest attempts, until the message is small enough.
fn fit(mut run: Run) -> Result<Vec<u8>> {
    loop {
        let json = serde_json::to_vec(&run)?;
        if json.len() <= MAX_MESSAGE_BYTES {
            return Ok(json);
        }
        let largest = values(&mut run).max_by_key(|(text, _)| text.len());
        if let Some((text, size)) = largest.filter(|(text, _)| !text.is_empty()) {
            *size = std::mem::take(text).len() as u64;
        } else if run.attempts.is_empty() {
            bail!("run {} takes {} bytes, which is too much for one message", run.id, json.len());
        } else {
            run.attempts.drain(..run.attempts.len().div_ceil(8));
        }
    }
}

#[cfg(test)]
mod tests {
    use duely_proto::v1::Attempt;

    use super::*;

    fn fitted(run: Run) -> Run {
        let json = fit(run).unwrap();
        assert!(json.len() <= MAX_MESSAGE_BYTES);
        serde_json::from_slice(&json).unwrap()
    }

    #[test]
    fn the_largest_value_gives_way_to_its_size() {
        // JSON takes six bytes for each of these.
        let (input, result) = ("\u{1}".repeat(200_000), "7".repeat(60_000));
        let run = fitted(Run { input, result: result.clone(), ..Run::default() });
        assert_eq!((&run.input[..], run.input_size), ("", 200_000));
        assert_eq!((run.result, run.result_size), (result, 0));
    }

    #[test]
    fn the_oldest_attempts_go_last_of_all() {
        let attempt = |number| Attempt { number, error: "\u{1}".repeat(4_096), ..<_>::default() };
        let run = fitted(Run { attempts: (1..=100).map(attempt).collect(), ..Run::default() });
        assert!((30..41).contains(&run.attempts.len()), "{}", run.attempts.len());
        assert_eq!(run.attempts.last().unwrap().number, 100);
    }
}
