//! Telling workers that there is work: on the dispatch topic, and over their links.
//!
//! An offer promises nothing, since only a grant starts an attempt. So it waits for no commit.

use std::sync::Arc;

use duely_proto::time::MILLI;
use duely_proto::wire::{Dispatch, Offer, Ticket, ToWorker, to_worker};

use super::Class;
use crate::Effect;
use crate::leader::{Leader, Peer};
use crate::state::{Worker, WorkerId};

/// A task that its dispatch event has not started in this long is offered over the link as well.
/// Its event may lie in the partition of a worker that is busy or dead.
const STUCK: i64 = 250 * MILLI;
/// An offer on the link that has brought no claim in this long is made again, to whoever is next.
const OFFER_LAPSE: i64 = 100 * MILLI;

/// A worker's free slots: in all, and those that the batch lane may use.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    pub all: u32,
    pub batch: u32,
}

impl Room {
    pub fn of(self, class: &Class) -> u32 {
        if class.fast { self.all } else { self.batch }
    }
}

impl Leader {
    /// None, for a worker that cannot claim just now.
    pub(crate) fn room(&self, worker: &Worker, peer: &Peer) -> Room {
        if worker.draining || peer.is_silent(self.now) || !peer.starved.is_empty() {
            return Room::default();
        }
        let all =
            worker.info.slots.saturating_sub((worker.claims.len() + peer.claims.len()) as u32);
        let attempts = self.line.running_fast.iter().filter_map(|at| self.state.attempt(*at));
        let own = attempts.filter(|it| it.worker == worker.info.id && it.left_worker.is_none());
        let reserved = worker.info.fast_slots as usize;
        let unused = reserved - own.take(reserved).count();
        Room { all: all.max(unused as u32), batch: all.saturating_sub(unused as u32) }
    }

    /// Whether results are urgent, because they free slots that the fast lane needs.
    pub fn awaits_fast_results(&self) -> bool {
        !self.line.running_fast.is_empty()
    }

    pub(crate) fn floor_for(&self, worker: WorkerId) -> Option<Ticket> {
        let info = &self.state.workers.get(&worker)?.info;
        let queue = &self.line.queues[self.line.queue_named(&info.namespace, &info.queue)?];
        Some(Ticket { epoch: self.epoch, number: queue.tickets.floor() })
    }

    pub(crate) fn tend_tickets(&mut self) {
        for number in self.line.active_queues.clone() {
            let mut tickets = std::mem::take(&mut self.line.queues[number].tickets);
            tickets.tend(self.now.mono, || {
                self.live_workers(number).any(|(worker, peer)| self.room(worker, peer).batch > 0)
            });
            let is_served = self.live_workers(number).next().is_some();
            let (queue, floor) = (&mut self.line.queues[number], tickets.floor());
            // Earlier leaders' tickets are void too.
            let has_void = floor > 0 || (queue.is_open && self.epoch > 1);
            if !is_served && has_void && queue.skipped_to.replace(floor) != Some(floor) {
                self.outbox.immediate.push(Effect::SkipVoidTickets {
                    namespace: queue.namespace.clone(),
                    queue: queue.name.clone(),
                    oldest_valid: Ticket { epoch: self.epoch, number: floor },
                });
            }
            // A served queue stays, in case its last worker leaves void tickets behind.
            if queue.seated == 0 && tickets.is_empty() && !is_served {
                self.line.active_queues.remove(&number);
            }
            queue.tickets = tickets;
        }
    }

    pub(crate) fn make_offers(&mut self) {
        let mut from = 0;
        while let Some(&number) = self.line.active_queues.range(from..).next() {
            from = number + 1;
            let queue = &mut self.line.queues[number];
            let events: Vec<Dispatch> = (queue.tickets.reconcile(queue.ticketed, self.now.mono))
                .map(|number| Dispatch {
                    ticket: Some(Ticket { epoch: self.epoch, number }),
                    offered_us: self.now.wall,
                    partition: self.config.partition,
                })
                .collect();
            if !events.is_empty() {
                let (namespace, queue) = (queue.namespace.clone(), queue.name.clone());
                self.open_queue(&namespace, &queue);
                self.outbox.immediate.push(Effect::Dispatch { namespace, queue, events });
            }
            self.offer_on_links(number);
        }
    }

    fn offer_on_links(&mut self, number: usize) {
        let (queue, now) = (&self.line.queues[number], self.now);
        let is_nudged = now.mono < queue.nudged_until;
        let is_urgent = |class: &Class, oldest: i64| {
            !class.is_ticketed() || class.avoid.is_some() || is_nudged || now.wall - oldest >= STUCK
        };
        let mut urgent: Vec<_> = (queue.benches.iter())
            .filter(|(class, bench)| {
                bench.ages.first().is_some_and(|(oldest, _)| is_urgent(class, *oldest))
            })
            .map(|(class, bench)| (class, bench, bench.ages.len() as u32))
            .collect();
        if urgent.is_empty() {
            return;
        }
        // The fast lane first; and the worker that was asked longest ago, which passes over a dead one.
        urgent.sort_by_key(|(class, ..)| !class.fast);
        let is_asked =
            |peer: &Peer| !peer.offered.is_empty() && now.mono - peer.offered_at < OFFER_LAPSE;
        let (asked, mut idle): (Vec<_>, Vec<_>) =
            self.live_workers(number).partition(|(_, peer)| is_asked(peer));
        idle.sort_by_key(|(_, peer)| peer.offered_at);
        for (class, count) in asked.iter().flat_map(|(_, peer)| &peer.offered) {
            for (.., left) in urgent.iter_mut().filter(|(other, ..)| *other == class) {
                *left = left.saturating_sub(*count);
            }
        }
        let mut offers = Vec::new();
        for (worker, peer) in idle {
            let (mut room, mut offered) =
                (self.room(worker, peer), Vec::<(Arc<Class>, u32)>::new());
            for (class, bench, left) in &mut urgent {
                let count = room.of(class).min(*left);
                if count > 0
                    && class.admits(&worker.info)
                    && self.first_for(worker, number, class, bench).is_some()
                {
                    *left -= count;
                    room = Room {
                        all: room.all - count,
                        batch: if class.fast {
                            room.batch.min(room.all - count)
                        } else {
                            room.batch - count
                        },
                    };
                    offered.push(((*class).clone(), count));
                }
            }
            offers.extend(
                peer.link
                    .filter(|_| !offered.is_empty())
                    .map(|link| (WorkerId(worker.info.id), link, offered)),
            );
        }
        for (id, link, offered) in offers {
            let total = |fast_only: bool| {
                offered
                    .iter()
                    .filter(|(class, _)| class.fast || !fast_only)
                    .map(|(_, count)| count)
                    .sum()
            };
            let kind =
                Some(to_worker::Kind::Offer(Offer { count: total(false), fast: total(true) }));
            self.outbox.immediate.push(Effect::Send { link, message: ToWorker { kind } });
            let peer = self.peers.entry(id).or_default();
            (peer.offered, peer.offered_at) = (offered, now.mono);
        }
    }
}
