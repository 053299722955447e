//! Telling workers that there is work: on the dispatch topic, and over their links.
//!
//! An offer promises nothing, since only a grant starts an attempt. So it waits for no commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use duely_proto::wire::{Dispatch, Ticket};

use super::claimants::Claimant;
use super::slots::Slots;
use super::tickets::Tickets;
use crate::context::Context;
use crate::io::Effect;
use crate::placement::Class;
use crate::queues::{Queue, QueueId, Queues};
use crate::state::WorkerId;
use crate::time::{Clocks, Mono, Span, Time};

/// A task that its dispatch event has not started in this long is offered over the link as well.
/// Its event may lie in the Kafka partition of a worker that is busy or dead.
const STUCK: Span = Span::millis(250);
/// An offer on the link that has brought no claim in this long is made again, to whoever is next.
const OFFER_LAPSE: Span = Span::millis(100);
/// For how long a queue is offered over the link after its tickets could not be relied on.
const DISTRUST: Span = Span::millis(250);
/// How often void tickets are looked for on the topic of a queue that has only direct workers. One
/// from a deposed leader can land at any time, and no consumer will ever commit past it.
const SKIP_AGAIN: Span = Span::secs(10);

/// So many tasks of each class.
pub(super) type LinkOffer = Vec<(Arc<Class>, u32)>;

/// What has been offered of one queue.
#[derive(Default)]
pub(super) struct Offers {
    pub tickets: Tickets,
    /// The workers with a link that consume the queue's topic. Direct workers need no offer.
    pub consumers: BTreeSet<WorkerId>,
    distrusted_at: Option<Mono>,
    /// How many pipelines have gone on to another step on this queue, since the last offers.
    pub next_steps: u64,
    /// The ticket below which the master was last told to skip, for want of a worker.
    skipped_to: Option<u64>,
    skipped_at: Mono,
}

impl Offers {
    /// Tickets alone will not bring the ready tasks to a worker soon, so links offer them too.
    pub fn distrust_tickets(&mut self, now: Mono) {
        self.distrusted_at = Some(now);
    }

    /// Has one ticket out for each ready task that is offered on the topic.
    pub fn publish_tickets(&mut self, cx: &mut Context, queues: &mut Queues, id: QueueId) {
        let events: Vec<Dispatch> = (self.tickets.reconcile(queues[id].ticketed, cx.mono()))
            .map(|number| Dispatch {
                ticket: Some(Ticket { epoch: cx.epoch(), number }),
                offered_us: cx.wall().0,
                partition: cx.config().partition,
            })
            .collect();
        if !events.is_empty() {
            queues.open(cx, id);
            let (namespace, queue) = (queues[id].namespace.clone(), queues[id].name.clone());
            cx.send_now(Effect::Dispatch { namespace, queue, events });
        }
    }

    /// For a queue whose topic no worker consumes, which would otherwise keep void tickets as lag.
    pub fn skip_void_tickets(&mut self, cx: &mut Context, queue: &Queue, has_workers: bool) {
        let number = self.tickets.oldest_valid();
        // Also when none of this leader's is void: earlier leaders' are, and a new topic has no lag
        // to show until its group has a commit.
        if (queue.is_open && self.skipped_to.replace(number) != Some(number))
            || (has_workers && cx.mono() - self.skipped_at >= SKIP_AGAIN)
        {
            self.skipped_at = cx.mono();
            cx.send_now(Effect::SkipVoidTickets {
                namespace: queue.namespace.clone(),
                queue: queue.name.clone(),
                oldest_valid: Ticket { epoch: cx.epoch(), number },
            });
        }
    }

    /// Whether all that is ready are next steps. Each would wait for its ticket, and so add a hop
    /// through Kafka to its pipeline, so they are offered over links first.
    pub fn has_only_next_steps(&self, queue: &Queue) -> bool {
        (1..=self.next_steps).contains(&queue.ticketed)
    }

    /// What to offer to each of the queue's workers over its link.
    pub fn for_links(
        &self,
        slots: &Slots,
        queue: &Queue,
        now: Clocks,
    ) -> Vec<(WorkerId, LinkOffer)> {
        let distrusts_tickets = self.distrusted_at.is_some_and(|at| now.mono - at < DISTRUST);
        let is_urgent = |class: &Class, oldest: Time| {
            !class.is_ticketed()
                || class.avoid.is_some()
                || distrusts_tickets
                || self.has_only_next_steps(queue)
                || now.wall - oldest >= STUCK
        };
        let mut urgent: Vec<_> = (queue.ready.iter())
            .filter(|(class, ready)| ready.oldest().is_some_and(|oldest| is_urgent(class, oldest)))
            .map(|(class, ready)| (class, ready, ready.len() as u32))
            .collect();
        if urgent.is_empty() {
            return Vec::new();
        }
        // The fast lane first; and the worker that was asked longest ago, which passes over a dead
        // one.
        urgent.sort_by_key(|(class, ..)| !class.fast);
        let is_asked =
            |it: &Claimant| !it.offered.is_empty() && now.mono - it.offered_at < OFFER_LAPSE;
        let live = |id: &WorkerId| {
            let session = slots.workers.session(*id).filter(|session| session.is_live)?;
            Some((slots.state.workers.get(id)?, session, slots.claimants.get(id)?))
        };
        let (asked, mut idle): (Vec<_>, Vec<_>) =
            self.consumers.iter().filter_map(live).partition(|(.., claimant)| is_asked(claimant));
        idle.sort_by_key(|(.., claimant)| claimant.offered_at);
        for (class, count) in asked.iter().flat_map(|(.., claimant)| &claimant.offered) {
            for (.., left) in urgent.iter_mut().filter(|(other, ..)| *other == class) {
                *left = left.saturating_sub(*count);
            }
        }
        let mut offers = Vec::new();
        for (worker, session, _) in idle {
            let (mut free, mut offer) = (slots.free(worker, session), LinkOffer::new());
            for (class, ready, left) in &mut urgent {
                let count = match free.of(class).min(*left) {
                    0 => continue,
                    count => count.min(slots.under_cap(worker, session, class)),
                };
                if count > 0
                    && class.admits(&worker.info, &session.abilities)
                    && slots.first_for(worker, class, ready).is_some()
                {
                    (*left, free) = (*left - count, free.less(class, count));
                    offer.push(((*class).clone(), count));
                }
            }
            offers.extend((!offer.is_empty()).then(|| (worker.id(), offer)));
        }
        offers
    }
}
