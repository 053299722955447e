//! Answering claims: the only way that an attempt starts.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::wire::{Answers, Claim, Ending, Grant};

use super::Dispatch;
use super::grant::{grant, lock_ahead, record_start};
use super::standing::Served;
use crate::attempts::{Attempts, ending};
use crate::context::Context;
use crate::queues::{QueueId, Queues};
use crate::state::{TaskRef, WorkerId};
use crate::tasks::Tasks;
use crate::workers::Workers;

impl Dispatch {
    /// Keeps new claims for [`Dispatch::serve_claims`], and answers repeated ones.
    pub fn take_claims(
        &mut self,
        cx: &mut Context,
        (tasks, workers): (&Tasks, &Workers),
        attempts: &mut Attempts,
        id: WorkerId,
        claims: Vec<Claim>,
    ) {
        let Some(claimant) = self.claimants.get_mut(&id) else { return };
        let (tickets, mut answers) =
            (&mut self.offers.entry(claimant.queue).or_default().tickets, Answers::default());
        let is_direct = cx.state().workers[&id].info.direct;
        let most_standing = workers.session(id).map_or(0, |it| it.sizes.believed as usize);
        for claim in claims {
            match claim.ticket.filter(|ticket| ticket.epoch == cx.epoch()) {
                Some(ticket) => tickets.redeem(ticket.number),
                None if is_direct => {}
                None => {
                    claimant.offered.clear();
                    tickets.claimed_without_one();
                }
            }
            let worker = &cx.state().workers[&id];
            // A claim is repeated when its answer may have been lost, and must get the same one.
            if let Some(at) = worker.claims.get(&claim.id).copied() {
                cx.write_soon();
                if cx.state().must_stop(at) || tasks.has_overtaken(cx, at) {
                    attempts.end(cx, at, ending(Ending::HandedBack, ""));
                    answers.refused.push(claim.id);
                } else if !self.held.hold_if_early(cx, tasks, at) {
                    answers.grants.extend(grant(cx.state(), tasks, at));
                }
            } else if claim.id <= worker.last_claim
                || (is_direct && claimant.claims.len() >= most_standing)
            {
                answers.refused.push(claim.id);
            } else if let Err(position) =
                claimant.claims.binary_search_by_key(&claim.id, |it| it.id)
            {
                claimant.claims.insert(position, claim);
            }
        }
        match is_direct {
            _ if claimant.claims.is_empty() => {}
            true => self.standing.entry(claimant.queue).or_default().add(id),
            false => drop(self.claiming.insert(id)),
        }
        self.answer(cx, id, answers, false);
    }

    /// Refuses the standing claims of a worker that has too many for its new slots. It has been
    /// told of those, and claims anew what it has room for.
    pub fn slots_set(&mut self, cx: &mut Context, workers: &Workers, id: WorkerId) {
        let follows = workers.session(id).is_some_and(|session| session.sizes.is_resizable);
        if let Some((worker, claimant)) =
            cx.state().workers.get(&id).zip(self.claimants.get_mut(&id))
            && follows
            && worker.info.direct
            && worker.claims.len() + claimant.claims.len() > worker.info.slots as usize
        {
            let refused = claimant.claims.drain(..).map(|claim| claim.id).collect();
            self.answer(cx, id, Answers { refused, ..<_>::default() }, false);
        }
    }

    /// Gives each new claim a task or refuses it, and then gives what is left to standing claims.
    pub fn serve_claims(
        &mut self,
        cx: &mut Context,
        tasks: &mut Tasks,
        queues: &mut Queues,
        workers: &Workers,
    ) {
        // The oldest ticket goes first, so that the same worker does not always come last.
        let first_ticket = |id: WorkerId| {
            Some((self.claimants.get(&id)?.claims.front()?.ticket.map(|ticket| ticket.number), id))
        };
        let claiming = std::mem::take(&mut self.claiming);
        let order: BTreeSet<_> = claiming.into_iter().filter_map(first_ticket).collect();
        for (_, id) in order {
            self.serve_worker(cx, tasks, queues, workers, id);
        }
        let mut last = None;
        while let Some(queue) = queues.next_active(last) {
            last = Some(queue);
            self.serve_standing(cx, tasks, queues, workers, queue);
        }
    }

    fn serve_standing(
        &mut self,
        cx: &mut Context,
        tasks: &mut Tasks,
        queues: &mut Queues,
        workers: &Workers,
        queue: QueueId,
    ) {
        let Some(mut standing) = self.standing.get_mut(&queue).map(std::mem::take) else { return };
        let mut answers = BTreeMap::<WorkerId, Answers>::new();
        standing.pass(queues[queue].made_ready, |id| {
            if queues[queue].ready.is_empty() {
                return Served::NothingReady;
            }
            let slots = self.slots(cx.state(), workers, tasks, cx.mono());
            if let Some(at) = slots.choose_for_standing(id, &queues[queue])
                && let Some((entry, claimant)) = tasks.get(at).zip(self.claimants.get_mut(&id))
                && let Some(claim) = claimant.take_standing(entry.class.fast)
            {
                let has_more_claims = !claimant.claims.is_empty();
                // No offer had to reach the worker.
                claimant.offered_at = cx.mono();
                let answers = answers.entry(id).or_default();
                match self.start(cx, tasks, queues, workers, (id, &claim), at) {
                    Some(grant) => answers.grants.push(grant),
                    None => answers.locks_ahead.extend(lock_ahead(cx.state(), tasks, at)),
                }
                return Served::Task { has_more_claims };
            }
            Served::NotThisWorker
        });
        self.standing.insert(queue, standing);
        for (id, answers) in answers {
            self.answer(cx, id, answers, false);
        }
    }

    /// Starts a ready task, and gives its grant unless that must wait for its time.
    fn start(
        &mut self,
        cx: &mut Context,
        tasks: &mut Tasks,
        queues: &mut Queues,
        workers: &Workers,
        (id, claim): (WorkerId, &Claim),
        at: TaskRef,
    ) -> Option<Grant> {
        let fresh = cx.state().stage_of(at)?.1.fresh;
        let start = tasks.start(cx, queues, workers, at)?;
        record_start(cx, at, start, id, claim, self.claimants[&id].offered_at);
        tasks.slide_window(cx, queues, workers, at, fresh);
        if self.held.hold_if_early(cx, tasks, at) { None } else { grant(cx.state(), tasks, at) }
    }

    fn serve_worker(
        &mut self,
        cx: &mut Context,
        tasks: &mut Tasks,
        queues: &mut Queues,
        workers: &Workers,
        id: WorkerId,
    ) {
        let Some(claimant) = self.claimants.get_mut(&id) else { return };
        let (queue, claims) = (claimant.queue, std::mem::take(&mut claimant.claims));
        let (mut answers, mut is_exhausted) =
            (Answers::default(), cx.state().workers[&id].draining);
        for claim in claims {
            let slots = self.slots(cx.state(), workers, tasks, cx.mono());
            let choose = || slots.choose(&cx.state().workers[&id], &queues[queue], claim.fast_only);
            if let Some(at) = (!is_exhausted).then(choose).flatten() {
                match self.start(cx, tasks, queues, workers, (id, &claim), at) {
                    Some(grant) => answers.grants.push(grant),
                    None => answers.locks_ahead.extend(lock_ahead(cx.state(), tasks, at)),
                }
                continue;
            }
            let offers = self.offers.entry(queue).or_default();
            if !is_exhausted && !queues[queue].ready.is_empty() {
                offers.distrust_tickets(cx.mono());
            }
            is_exhausted |= !claim.fast_only;
            offers.tickets.passed_over(claim.ticket.is_some());
            answers.refused.push(claim.id);
        }
        self.answer(cx, id, answers, false);
    }
}
