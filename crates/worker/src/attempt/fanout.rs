//! The map modes: items out of a split, items into a map, and outcomes into a reduce.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use duely_proto::limits;
use duely_proto::wire::{ItemRange, Items, Phase};
use futures::TryStreamExt;
use tokio::time::sleep;
use tonic::Status;

use super::calls::{RETRY, Tries, on_peer};
use super::{Attempt, bodies, values};
use crate::Failure;
use crate::host::lock;
use crate::peer::{Lines, Peer};

const CACHED_CHUNKS: usize = 32;

/// Gathers a split's items into chunks, and delivers each before the next.
#[derive(Default)]
pub(crate) struct Splitter {
    chunk: Items,
    size: usize,
}

impl Splitter {
    fn count(&self) -> u32 {
        self.chunk.first + self.chunk.items.len() as u32
    }

    /// Adds one item, unless it is blank. `what` names it in errors.
    pub async fn push(
        &mut self,
        attempt: &Attempt,
        what: &str,
        item: &[u8],
    ) -> Result<(), Failure> {
        let item = values::json(what, item)?;
        if item.is_empty() {
            return Ok(());
        }
        if self.count() == limits::ITEMS {
            return Err(Failure::permanent(format!(
                "a split may write {} items at most",
                limits::ITEMS
            )));
        }
        if self.chunk.items.len() == limits::CHUNK_ITEMS
            || self.size + item.len() > limits::ITEM_CHUNK
        {
            self.flush(attempt).await?;
        }
        attempt.touch();
        self.size += item.len();
        self.chunk.items.push(item);
        Ok(())
    }

    /// Delivers what is gathered, and returns how many items there are in all.
    pub async fn flush(&mut self, attempt: &Attempt) -> Result<u32, Failure> {
        if !self.chunk.items.is_empty() {
            let delivered = async {
                while !attempt.uplink.items(&attempt.grant, self.chunk.clone()).await {
                    sleep(RETRY).await;
                }
                Ok(())
            };
            attempt.unless_stopped(delivered).await?;
            (self.chunk, self.size) = (Items { first: self.count(), items: Vec::new() }, 0);
        }
        Ok(self.count())
    }
}

/// The chunks that map tasks read last. Tasks come nearly in order, so most find theirs here.
#[derive(Default)]
pub(crate) struct ItemCache {
    chunks: Mutex<VecDeque<(u64, Arc<Items>)>>,
    /// Held by the one task that asks the leader, while its neighbours wait for the same chunk.
    fetching: tokio::sync::Mutex<()>,
}

/// Appends what the chunk holds of the part of the range that `items` still lacks.
fn take(chunk: &Items, range: &ItemRange, items: &mut Vec<String>) -> bool {
    let next = range.first as usize + items.len();
    let rest = next.checked_sub(chunk.first as usize).and_then(|skip| chunk.items.get(skip..));
    let before = items.len();
    items.extend(rest.unwrap_or_default().iter().take(range.count as usize - before).cloned());
    items.len() > before
}

impl ItemCache {
    /// Whether `items` is now complete.
    fn fill(&self, range: &ItemRange, items: &mut Vec<String>) -> bool {
        let chunks = lock(&self.chunks);
        let of_list = || chunks.iter().rev().filter(|(list, _)| *list == range.list);
        while of_list().any(|(_, chunk)| take(chunk, range, items)) {}
        items.len() == range.count as usize
    }

    fn add(&self, list: u64, chunk: Items) {
        let mut chunks = lock(&self.chunks);
        if chunks.len() == CACHED_CHUNKS {
            chunks.pop_front();
        }
        chunks.push_back((list, Arc::new(chunk)));
    }
}

impl Attempt {
    /// The items of a map task; none for any other.
    pub async fn items(&self) -> Result<Vec<String>, Failure> {
        let (cache, mut items, mut tries) = (&self.host.items, Vec::new(), Tries::default());
        let Some(range) = self.grant.items.filter(|_| self.grant.phase() == Phase::Map) else {
            return Ok(items);
        };
        while !cache.fill(&range, &mut items) {
            let items = &mut items;
            let read = on_peer(self, |peer| async move {
                let _fetching = cache.fetching.lock().await;
                if cache.fill(&range, items) {
                    return Ok(());
                }
                let had = items.len() as u32;
                let rest =
                    ItemRange { first: range.first + had, count: range.count - had, ..range };
                let mut chunks = peer.read_items(self.token(), rest).await?;
                while let Some(chunk) = chunks.try_next().await? {
                    take(&chunk, &range, items);
                    cache.add(range.list, chunk);
                }
                match items.len() == range.count as usize {
                    true => Ok(()),
                    false => Err(Status::not_found("the leader sent too few")),
                }
            });
            if let Err(status) = self.unless_stopped(async { Ok(read.await) }).await? {
                tries.pause(self, "read the items", &status).await?;
            }
        }
        Ok(items)
    }

    /// The input as one text: a batch's items make an array.
    pub async fn input(&self) -> Result<String, Failure> {
        Ok(match self.grant.phase() {
            Phase::Map if self.batch().is_some() => format!("[{}]", self.items().await?.join(",")),
            Phase::Map => self.items().await?.pop().unwrap_or_default(),
            _ if self.grant.input_reference.is_empty() => self.grant.input.clone(),
            // Boxed, so that the many attempts with small inputs are small.
            _ => Box::pin(bodies::read(self, "the input", &self.grant.input_reference)).await?,
        })
    }

    /// How many items there are, for a map task that takes them in batches.
    pub fn batch(&self) -> Option<u32> {
        self.grant.items.filter(|range| range.batched).map(|range| range.count)
    }
}

/// A reduce task's input. Every leader sends the same bytes, so a new stream resumes the old.
#[derive(Default)]
pub(crate) struct OutcomeReader {
    stream: Option<(Arc<Peer>, Lines)>,
    /// How many bytes the caller has had, and how many of them this stream has yet to repeat.
    read: usize,
    repeated: usize,
    ended: bool,
}

impl OutcomeReader {
    /// The next bytes, which need not end with a line.
    pub async fn next(&mut self, attempt: &Attempt) -> Result<Option<Vec<u8>>, Failure> {
        let mut tries = Tries::default();
        while !self.ended {
            let read = on_peer(attempt, |peer| self.read_from(attempt, peer));
            match attempt.unless_stopped(async { Ok(read.await) }).await? {
                Ok(Some(mut data)) => {
                    let skip = self.repeated.min(data.len());
                    self.repeated -= skip;
                    data.drain(..skip);
                    self.read += data.len();
                    attempt.touch();
                    if !data.is_empty() {
                        return Ok(Some(data));
                    }
                }
                Ok(None) => self.ended = true,
                Err(status) => {
                    self.stream = None;
                    tries.pause(attempt, "read the items' outcomes", &status).await?;
                }
            }
        }
        Ok(None)
    }

    async fn read_from(
        &mut self,
        attempt: &Attempt,
        peer: Arc<Peer>,
    ) -> Result<Option<Vec<u8>>, Status> {
        let (_, stream) = match self.stream.take() {
            Some(open) if Arc::ptr_eq(&open.0, &peer) => self.stream.insert(open),
            _ => {
                let stream = peer.read_outcomes(attempt.token()).await?;
                self.repeated = self.read;
                self.stream.insert((peer, stream))
            }
        };
        stream.next().await
    }
}
