//! The pieces of logs that wait for the stream.

use std::collections::{BTreeMap, VecDeque};

use duely_proto::direct::{Log, worker_message};

use super::outbox::Outbox;

/// The most bytes of logs that the connection has been given and has not taken. A heartbeat waits
/// behind no more than these.
const IN_FLIGHT: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Logs {
    /// No queue is empty.
    by_claim: BTreeMap<u64, VecDeque<Log>>,
    room: usize,
    in_flight: usize,
}

impl Logs {
    pub fn new(room: usize) -> Logs {
        Logs { by_claim: BTreeMap::new(), room, in_flight: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.by_claim.is_empty()
    }

    pub fn has(&self, claim: u64) -> bool {
        self.by_claim.contains_key(&claim)
    }

    /// Whether there was room for the piece.
    pub fn add(&mut self, claim: u64, mut piece: Log) -> bool {
        let fits = piece.data.len() <= self.room;
        if !fits && !piece.last {
            return false;
        }
        if !fits {
            // A reader must still learn that the log has ended, and see the gap.
            (piece.data, piece.sequence) = (Vec::new(), piece.sequence + 1);
        }
        self.room -= piece.data.len();
        self.by_claim.entry(claim).or_default().push_back(piece);
        fits
    }

    pub fn taken(&mut self) {
        self.in_flight = 0;
    }

    /// Sends what may be in flight, beginning with the logs of the `urgent` claims.
    pub fn send(&mut self, urgent: impl Iterator<Item = u64>, outbox: &mut Outbox) {
        for claim in urgent {
            if !self.send_claim(claim, outbox) {
                return;
            }
        }
        while let Some(&claim) = self.by_claim.keys().next()
            && self.send_claim(claim, outbox)
        {}
    }

    /// Whether all of the claim's pieces went.
    fn send_claim(&mut self, claim: u64, outbox: &mut Outbox) -> bool {
        let Some(pieces) = self.by_claim.get_mut(&claim) else { return true };
        while let Some(piece) =
            pieces.pop_front_if(|piece| self.in_flight + piece.data.len() <= IN_FLIGHT)
        {
            self.in_flight += piece.data.len();
            self.room += piece.data.len();
            outbox.send(worker_message::Kind::Log(piece));
        }
        pieces.is_empty() && self.by_claim.remove(&claim).is_some()
    }
}
