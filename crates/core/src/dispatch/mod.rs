//! Offering ready tasks, and answering claims.

mod claimants;
mod claims;
mod grant;
mod held;
mod offers;
mod slots;
mod standing;
mod tickets;

use std::collections::{BTreeMap, BTreeSet};

use claimants::{Claimant, Claimants};
use duely_proto::RunId;
use duely_proto::wire::{
    Answers, Ending, Grant, Heartbeat, HeartbeatAck, Offer, Ticket, to_worker,
};
use grant::grant;
use held::{HeldGrant, HeldGrants};
use offers::Offers;
use prost::Message;
pub(crate) use slots::Slots;
use standing::Standing;

use crate::attempts::{Attempts, ending};
use crate::context::{Context, to_worker};
use crate::io::LinkId;
use crate::queues::{QueueId, Queues};
use crate::state::{State, TaskRef, WorkerId};
use crate::tasks::Tasks;
use crate::time::{Clocks, Mono};
use crate::workers::Workers;

/// Grants go out in messages of about this size.
const ANSWER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Dispatch {
    claimants: Claimants,
    /// The consuming workers whose claims wait for the next pass.
    claiming: BTreeSet<WorkerId>,
    standing: BTreeMap<QueueId, Standing>,
    offers: BTreeMap<QueueId, Offers>,
    held: HeldGrants,
}

impl Dispatch {
    pub fn slots<'a>(
        &'a self,
        state: &'a State,
        workers: &'a Workers,
        tasks: &'a Tasks,
        now: Mono,
    ) -> Slots<'a> {
        Slots { state, now, workers, tasks, claimants: &self.claimants }
    }

    /// Whether the run's start is on record, but no worker has been told of it.
    pub fn withholds(&self, state: &State, id: RunId) -> bool {
        state.runs.get(&id).is_some_and(|run| {
            !run.is_waiting()
                && run
                    .progress
                    .as_ref()
                    .is_some_and(|it| it.most_attempts == 0 && it.steps.is_empty())
                && run.running_tasks(id).all(|at| self.held.holds(state, at))
        })
    }

    pub fn link_opened(&mut self, cx: &Context, queues: &mut Queues, id: WorkerId, link: LinkId) {
        let info = &cx.state().workers[&id].info;
        let queue = queues.find_or_add(&info.namespace, &info.queue);
        self.claimants.insert(id, Claimant::new(link, queue));
        if info.direct {
            queues.activate(queue);
        } else {
            self.offers.entry(queue).or_default().consumers.insert(id);
        }
    }

    /// The worker repeats its claims on its next link.
    pub fn link_closed(&mut self, id: WorkerId) {
        if let Some(Claimant { queue, .. }) = self.claimants.remove(&id) {
            self.offers.entry(queue).or_default().consumers.remove(&id);
            self.standing.entry(queue).and_modify(|standing| standing.remove(id));
        }
        self.held.forget_worker(id);
    }

    /// Some of the queue's dispatch events may not have reached Kafka.
    pub fn publishing_failed(&mut self, queues: &Queues, namespace: &str, queue: &str) {
        if let Some(offers) = queues.find(namespace, queue).and_then(|id| self.offers.get_mut(&id))
        {
            offers.tickets.doubt_all();
        }
    }

    /// Answers a heartbeat with the claims that the worker can forget.
    pub fn acknowledge(&self, cx: &mut Context, id: WorkerId, beat: &Heartbeat) {
        let Some(claimant) = self.claimants.get(&id) else { return };
        let unanswered: BTreeSet<u64> = claimant.claims.iter().map(|claim| claim.id).collect();
        let running = &cx.state().workers[&id].claims;
        let ended =
            beat.claims.iter().filter(|it| !running.contains_key(*it) && !unanswered.contains(it));
        let floor = Some(self.oldest_valid_ticket(cx, claimant.queue));
        let ack = HeartbeatAck { id: beat.id, ended: ended.copied().collect(), floor };
        cx.send_after_next_record(to_worker(claimant.link, to_worker::Kind::Ack(ack)));
    }

    pub fn stage_opened(&mut self, state: &State, queues: &Queues, run: RunId, stage: usize) {
        let Some(definition) = state.runs.get(&run).map(|run| &run.definition) else { return };
        if definition.spec.steps.get(stage).is_some_and(|step| !step.after.is_empty())
            && let Some(queue) = queues.find(&definition.namespace, definition.plan(stage).queue)
        {
            self.offers.entry(queue).or_default().next_steps += 1;
        }
    }

    pub fn make_offers(
        &mut self,
        cx: &mut Context,
        tasks: &Tasks,
        queues: &mut Queues,
        workers: &Workers,
    ) {
        let mut last = None;
        while let Some(queue) = queues.next_active(last) {
            last = Some(queue);
            let offers = self.offers.entry(queue).or_default();
            // A new ticket lies behind all that the last leader left, and all that this one rewrites.
            if tasks.is_taking_up() {
                offers.distrust_tickets(cx.mono());
            }
            let slots = self.slots(cx.state(), workers, tasks, cx.mono());
            let for_links = self.offers[&queue].for_links(&slots, &queues[queue], cx.now());
            let offers = self.offers.entry(queue).or_default();
            if offers.has_only_next_steps(&queues[queue]) {
                let offered = for_links.iter().flat_map(|(_, offered)| offered);
                let ticketed = offered.filter(|(class, _)| class.is_ticketed());
                offers.tickets.postpone(ticketed.map(|(_, count)| u64::from(*count)).sum());
            }
            offers.next_steps = 0;
            offers.publish_tickets(cx, queues, queue);
            for (id, offered) in for_links {
                let Some(claimant) = self.claimants.get_mut(&id) else { continue };
                let count = offered.iter().map(|(_, count)| count).sum();
                let fast =
                    offered.iter().filter(|(class, _)| class.fast).map(|(_, count)| count).sum();
                cx.send_now(to_worker(
                    claimant.link,
                    to_worker::Kind::Offer(Offer { count, fast }),
                ));
                (claimant.offered, claimant.offered_at) = (offered, cx.mono());
            }
        }
    }

    /// Replaces tickets that came to nothing, has standing claims looked at again, and lets idle
    /// queues drop out of the passes.
    pub fn renew_tickets(
        &mut self,
        cx: &mut Context,
        tasks: &Tasks,
        queues: &mut Queues,
        workers: &Workers,
    ) {
        let mut last = None;
        while let Some(id) = queues.next_active(last) {
            last = Some(id);
            let (state, queue, offers) =
                (cx.state(), &queues[id], self.offers.entry(id).or_default());
            let slots = Slots { state, now: cx.mono(), workers, tasks, claimants: &self.claimants };
            let live = || workers.live(state, &queue.namespace, &queue.name);
            let consumers = || live().filter(|(worker, _)| !worker.info.direct);
            let has_room = || consumers().any(|(it, session)| slots.free(it, session).batch > 0);
            offers.tickets.renew(cx.mono(), has_room);
            self.standing.entry(id).and_modify(Standing::ask_all);
            if consumers().next().is_none() {
                let has_workers = live().next().is_some();
                offers.skip_void_tickets(cx, queue, has_workers);
                // A queue with a worker stays active, in case void tickets are left behind.
                if !has_workers && queue.tasks == 0 && offers.tickets.is_empty() {
                    queues.deactivate(id);
                }
            }
        }
    }

    pub fn next_release(&self, now: Clocks) -> Option<Mono> {
        self.held.next_release(now)
    }

    /// Sends the held grants whose time has come.
    pub fn release_grants(&mut self, cx: &mut Context, tasks: &Tasks, attempts: &mut Attempts) {
        let mut answers = BTreeMap::<(WorkerId, bool), Answers>::new();
        for held in self.held.take_due(cx.now(), tasks) {
            if held.is_current(cx.state()) && cx.state().runs[&held.at.run].stopping().is_none() {
                let answers = answers.entry((held.worker, cx.outbox().is_committed(held.batch)));
                answers.or_default().grants.extend(grant(cx.state(), tasks, held.at));
            } else {
                self.take_back(cx, attempts, &held);
            }
        }
        for ((worker, is_committed), answers) in answers {
            if is_committed {
                attempts.note_sent(cx.state(), &answers.grants, cx.wall());
            }
            self.answer(cx, worker, answers, is_committed);
        }
    }

    /// Takes back the run's grants that have not gone, so that it counts as unstarted.
    pub fn recall(&mut self, cx: &mut Context, attempts: &mut Attempts, id: RunId) {
        let running = cx.state().runs.get(&id).into_iter().flat_map(|run| run.running_tasks(id));
        let running = running.collect();
        self.recall_tasks(cx, attempts, running);
    }

    /// The same, for some tasks.
    pub fn recall_tasks(&mut self, cx: &mut Context, attempts: &mut Attempts, tasks: Vec<TaskRef>) {
        for at in tasks {
            if let Some(held) = self.held.take(cx.state(), at) {
                self.take_back(cx, attempts, &held);
            }
        }
    }

    /// After the clock has stepped back, frees the slots that would wait for it to catch up.
    pub fn recall_distant(&mut self, cx: &mut Context, attempts: &mut Attempts) {
        while let Some(held) = self.held.take_distant(cx.wall()) {
            self.take_back(cx, attempts, &held);
        }
    }

    fn take_back(&self, cx: &mut Context, attempts: &mut Attempts, held: &HeldGrant) {
        if held.is_current(cx.state()) {
            attempts.end(cx, held.at, ending(Ending::HandedBack, ""));
        }
        self.answer(
            cx,
            held.worker,
            Answers { refused: vec![held.claim], ..<_>::default() },
            false,
        );
    }

    fn oldest_valid_ticket(&self, cx: &Context, queue: QueueId) -> Ticket {
        let number = self.offers.get(&queue).map_or(0, |offers| offers.tickets.oldest_valid());
        Ticket { epoch: cx.epoch(), number }
    }

    /// The answers wait for the open batch, unless all that they rest on `is_committed`.
    fn answer(&self, cx: &mut Context, id: WorkerId, mut answers: Answers, is_committed: bool) {
        let Some(claimant) = self.claimants.get(&id) else { return };
        while answers.grants.len() + answers.refused.len() + answers.locks_ahead.len() > 0 {
            let mut size = 0;
            let fits = |grant: &&Grant| {
                let before = size;
                size += grant.encoded_len();
                before < ANSWER_BYTES
            };
            let grants = answers.grants.split_off(answers.grants.iter().take_while(fits).count());
            let mut part =
                std::mem::replace(&mut answers, Answers { grants, ..Answers::default() });
            part.floor = Some(self.oldest_valid_ticket(cx, claimant.queue));
            let effect = to_worker(claimant.link, to_worker::Kind::Answers(part));
            match is_committed {
                true => cx.send_now(effect),
                false => cx.send_after_commit(effect),
            }
        }
    }
}
