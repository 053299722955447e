//! Which subject takes each input and command.

use duely_proto::store::BodyChunk;
use duely_proto::wire::{ClaimReport, FromWorker, Hello, from_worker, report};
use duely_proto::{RunId, or_default};

use super::consequences::{
    look_at_alerts, open_gates, route_changes, route_deadlines, route_timer,
};
use super::subjects::Leader;
use crate::alerts::routes;
use crate::attempts::{callbacks, reports, stop_over_age};
use crate::backups::note_backup;
use crate::bodies;
use crate::command::{Command, Reply};
use crate::context::{Change, Context, Deferred, Outbox};
use crate::declarations::Applier;
use crate::io::{Effect, Input, InputTopic, LinkId, RequestId};
use crate::jobs::JobEditor;
use crate::operator::{cancel, controls, key_limits, maintenance, mark, retry};
use crate::refusal::Refusal;
use crate::schedules::{backfill, rerun};
use crate::state::WorkerId;
use crate::steps::{self, approvals, signals};
use crate::submissions::{expire_keys, submit};
use crate::tenants::{namespaces, tokens};
use crate::time::{Clocks, Mono, Span};
use crate::triggers::{sources, topics};
use crate::workers::{Objection, Sizes, check_worker};

/// How often the duties that have no timer of their own are done.
const TICK: Span = Span::millis(100);
/// How many timers go off in one pass, so that a burst holds up no commit or claim.
const TIMERS_A_PASS: usize = 1_000;

impl Leader {
    pub(crate) fn take_over(cx: Context) -> Leader {
        let mut leader = Leader::new(cx);
        route_changes(&mut leader);
        leader.take_up_more();
        leader.runs.workers_changed(&mut leader.cx, &leader.workers);
        route_changes(&mut leader);
        leader
    }

    pub(crate) fn step(&mut self, now: Clocks, input: Input) {
        let Leader {
            cx, submit_topic, runs, dispatch, attempts, workers, liveness, formats, ..
        } = self;
        cx.set_clocks(now);
        match input {
            Input::Results { offset, payload } => {
                reports::take(cx, attempts, (workers, formats), offset, &payload)
            }
            Input::Submit { offset, payload } => submit_topic.take(
                cx,
                (&mut self.triggers, runs),
                (dispatch, formats),
                offset,
                &payload,
            ),
            Input::Rewind { topic: InputTopic::Results, offset } => {
                liveness.forget_results_end();
                attempts.rewind(cx, offset);
            }
            Input::Rewind { topic: InputTopic::Submit, offset } => submit_topic.rewind(cx, offset),
            Input::RejectSent { offset } => submit_topic.reject_sent(cx, offset),
            Input::ResultsEnd { probe, end } => liveness.take_results_end(probe, end),
            Input::UpstreamFound { probe, run } => runs.upstream_found(cx, probe, run.as_deref()),
            Input::Roster(roster) => liveness.take_roster(cx, roster),
            Input::DispatchFailed { namespace, queue } => {
                dispatch.publishing_failed(&self.queues, &namespace, &queue)
            }
            Input::Link { link, message } => self.route_message(link, message),
            Input::LinkRefused { link, reason } => workers.link_refused(link, reason),
            Input::LinkClosed(link) => workers.link_closed(cx, link),
            Input::Request { id, actor, command } => self.answer(id, &actor, command),
            Input::Watch { id, namespace, run, wait } => {
                cx.watch_run(id, (&namespace, run), Span(wait))
            }
            // The rest are the node's.
            _ => {}
        }
        route_changes(self);
    }

    /// Does all that the inputs since the last call, and the time, have made possible.
    pub(crate) fn work(&mut self, now: Clocks) {
        self.cx.set_clocks(now);
        self.take_up_more();
        self.large_applies.settle(&mut self.cx, &mut self.schedules, &self.runs);
        self.runs.release_slowed(&mut self.cx);
        route_changes(self);
        let mut timers = 0;
        while timers < TIMERS_A_PASS
            && let Some(timer) = self.cx.next_due_timer()
        {
            route_timer(self, timer);
            route_changes(self);
            timers += 1;
        }
        route_deadlines(self);
        if now.mono >= self.next_tick {
            self.next_tick = now.mono + TICK;
            self.tick();
        }
        while self.runs.activate_unblocked(&mut self.cx) || self.tasks.skip_orphan(&mut self.cx) {
            route_changes(self);
        }
        open_gates(self, timers == TIMERS_A_PASS);
        let Leader { cx, tasks, queues, dispatch, workers, .. } = self;
        dispatch.serve_claims(cx, tasks, queues, workers);
        dispatch.make_offers(cx, tasks, queues, workers);
        self.runs.look_for_upstream(&mut self.cx);
        self.waits.pack_read_runs(&mut self.cx);
    }

    /// When [`Leader::work`] is next needed.
    pub(crate) fn next_work(&self, now: Clocks) -> Mono {
        let times = [
            self.cx.next_timer_at().map(|at| now.mono_at(at)),
            self.takeover.next_work(&self.tasks, now),
            self.large_applies.next_settling(),
            self.dispatch.next_release(now),
            self.cx.state().deadlines.earliest().map(|(at, _)| now.mono_at(at + Span::MICRO)),
            self.runs.rates().next_release(self.cx.state()),
            self.runs.chains().next_release(),
        ];
        times.into_iter().flatten().fold(self.next_tick, Mono::min)
    }

    /// Closes the open batch, with the offsets that it consumed.
    pub(crate) fn seal(&mut self, now: Clocks) -> (Vec<u8>, Vec<Deferred>) {
        self.cx.set_clocks(now);
        self.attempts.record_offset(&mut self.cx);
        self.submit_topic.record_offset(&mut self.cx);
        self.cx.outbox_mut().seal(now)
    }

    pub(crate) fn takes_submissions(&self) -> bool {
        self.submit_topic.has_room(&self.cx) && !self.cx.state().is_restoring()
    }

    /// Whether it must decide nothing more, because a restore has replaced its state.
    pub fn must_hand_over(&self) -> bool {
        self.restores.has_finished()
    }

    /// The alerts that the journal's format has no room for, at the end of its term.
    pub(crate) fn take_unjournalled_alerts(&mut self) -> crate::state::AlertBook {
        self.cx.swap_unjournalled_alerts(<_>::default())
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        self.cx.outbox()
    }

    /// These effects have waited for a commit, and go now.
    pub(crate) fn note_released(&mut self, released: &[Deferred], now: Clocks) {
        for grants in released.iter().filter_map(Deferred::grants) {
            self.attempts.note_sent(self.cx.state(), grants, now.wall);
        }
    }

    pub(crate) fn outbox_mut(&mut self) -> &mut Outbox {
        self.cx.outbox_mut()
    }

    fn take_up_more(&mut self) {
        let Leader { cx, schedules, runs, waits, tasks, queues, workers, takeover, .. } = self;
        if !takeover.is_done(tasks) && takeover.rest_end(cx.wall()).is_none() {
            takeover.set_timers(cx, schedules, runs, waits);
            takeover.take_up_backlog(cx, runs, (tasks, queues, workers));
            takeover.rest_if_early(cx);
        }
    }

    fn tick(&mut self) {
        let Leader { cx, runs, dispatch, attempts, workers, liveness, .. } = self;
        dispatch.recall_distant(cx, attempts);
        liveness.check(cx, workers, attempts);
        callbacks::end_overdue(cx, attempts, workers);
        stop_over_age(cx, attempts, workers);
        runs.forget_past(cx);
        expire_keys(cx);
        cx.expire_watches();
        self.tasks.make_room_for_pods(cx, workers);
        self.tasks.forget_idle_keys(cx);
        self.restores.drop_if_silent(cx);
        self.large_applies.drop_if_silent(cx);
        route_changes(self);
        let Leader { cx, schedules, runs, queues, formats, .. } = self;
        self.declarations.review(Applier { cx, schedules, runs, queues, formats }, &self.workers);
        route_changes(self);
        self.dispatch.renew_tickets(&mut self.cx, &self.tasks, &mut self.queues, &self.workers);
        look_at_alerts(self);
    }

    fn answer(&mut self, id: RequestId, actor: &str, command: Command) {
        let before = self.cx.outbox().len();
        let wait = match &command {
            Command::Submit(it) => it.wait.map(|wait| (it.namespace.clone(), Span::of(wait))),
            _ => None,
        };
        let result = self.route_command(actor, command);
        if let (Some((namespace, wait)), Ok(Reply::Submitted(answer))) = (&wait, &result) {
            for run in answer.runs.iter().filter_map(|run| RunId::parse(&run.id)) {
                self.cx.watch_run(id, (or_default(namespace), run), *wait);
            }
        }
        // The next few milliseconds' runs may have been decided already. The reply waits until they
        // are due, so that the change holds for every run that is due after it.
        let delay = match self.cx.announced().any(Change::concerns_future_runs) {
            true => self.runs.decided_for(&self.cx),
            false => Span::ZERO,
        };
        route_changes(self);
        let (changed, not_before) = (self.cx.outbox().len() != before, self.cx.mono() + delay);
        let reply =
            Deferred { effect: Effect::Reply { id, offset: 0, result }, changed, not_before };
        // A caller that waits for the run's end lets its submission share a record with its start.
        match wait.is_some() && changed {
            true => self.cx.send_after_next_record(reply),
            false => self.cx.send_after_commit(reply),
        }
    }

    fn route_command(&mut self, actor: &str, command: Command) -> Result<Reply, Refusal> {
        let Leader {
            cx, schedules, runs, tasks, queues, dispatch, attempts, workers, formats, ..
        } = self;
        self.restores.allow(cx, &command)?;
        let mut jobs = JobEditor::new(cx, schedules, runs, actor);
        match command {
            Command::Sync => Ok(Reply::Done),
            Command::MastersListed(live) => {
                formats.take_masters(cx, live);
                Ok(Reply::Done)
            }
            Command::Apply(checked) => jobs.apply(queues, formats, checked).map(Reply::Applied),
            Command::ApplyStep(step) => {
                self.large_applies.take(&mut jobs, (queues, formats), *step)
            }
            Command::RenameJob(request) => jobs.rename(formats, &request).map(Reply::Renamed),
            Command::RollbackJob(request) => {
                jobs.roll_back(queues, formats, request).map(Reply::Applied)
            }
            Command::DeleteJob(request) => jobs.delete(&request),
            Command::PauseJob(request) => jobs.pause(request, true),
            Command::ResumeJob(request) => jobs.pause(request, false),
            Command::Backfill(request) => {
                backfill(cx, runs, actor, &request).map(Reply::Backfilled)
            }
            Command::Submit(request) => {
                submit(cx, runs, formats, actor, request).map(Reply::Submitted)
            }
            Command::Cancel(request) => {
                cancel::one(cx, runs, dispatch, actor, request).map(Reply::Cancelled)
            }
            Command::CancelMany { namespace, runs: ids, filter } => {
                Ok(cancel::many(cx, runs, actor, &namespace, &ids, filter))
            }
            Command::Retry { namespace, runs: finished } => {
                retry::one(cx, runs, actor, &namespace, finished)
            }
            Command::RetryFrom { namespace, runs: finished, step } => {
                retry::from_step(cx, runs, formats, actor, (&namespace, &step), finished)
            }
            Command::RetryMany { namespace, runs: finished, filter } => {
                retry::many(cx, runs, actor, &namespace, finished, filter)
            }
            Command::Mark { request, finished } => {
                mark::mark(cx, runs, attempts, workers, actor, &request, finished)
            }
            Command::MarkMany { namespace, state, unfinished, finished, filter } => {
                let (from, chosen) = ((actor, &*namespace), (unfinished, finished));
                mark::many(cx, runs, from, state, chosen, filter)
            }
            Command::PauseJobs { request, pause } => jobs.pause_labelled(request, pause),
            Command::SetMaintenance(request) => maintenance::set(cx, formats, actor, request),
            Command::Emit(request) => {
                let (from, event) =
                    ((actor, &*request.namespace), request.event.unwrap_or_default());
                sources::emit(cx, (&mut self.triggers, runs), formats, from, event)
                    .map(Reply::Emitted)
            }
            Command::Webhook { namespace, job, delivery, body } => {
                let subjects = (&mut self.triggers, runs);
                sources::take_webhook(cx, subjects, (&namespace, job), (delivery, body))
                    .map(Reply::Emitted)
            }
            Command::TakeRecords(records) => topics::take(cx, (&mut self.triggers, runs), records),
            Command::Rerun(request) => rerun(cx, runs, formats, actor, &request).map(Reply::Rerun),
            Command::SetKeyLimit(request) => key_limits::set(cx, actor, request),
            Command::Signal(request) => {
                let signal = request.signal.unwrap_or_default();
                signals::send(cx, formats, Some(actor), &request.namespace, signal)
            }
            Command::Decide { request, approves, role } => {
                approvals::decide(cx, (actor, role), request, approves)
            }
            Command::AddChunk { attempt, body, position, data } => {
                let chunk = BodyChunk { run: attempt.run, body, position, data };
                bodies::add_chunk(cx, formats, &attempt, chunk)
            }
            Command::RenewChunk(chunk) => Ok(bodies::renew_chunk(cx, chunk)),
            Command::HeartbeatAttempt(request) => callbacks::take_heartbeat(cx, attempts, request),
            Command::CompleteAttempt(request) => {
                callbacks::complete(cx, attempts, workers, formats, request)
            }
            Command::DrainWorker(request) => workers.drain(cx, actor, &request),
            Command::SetWorkerSlots(request) => workers.set_slots(cx, formats, actor, request),
            Command::PauseQueue(request) => controls::pause_queue(cx, queues, actor, request, true),
            Command::ResumeQueue(request) => {
                controls::pause_queue(cx, queues, actor, request, false)
            }
            Command::SetLimit(request) => {
                controls::set_limit(cx, (tasks.gates(), formats), actor, request)
            }
            Command::PutNamespace(namespace) => namespaces::put(cx, formats, actor, namespace),
            Command::DeleteNamespace(request) => namespaces::delete(cx, actor, &request.namespace)
                .map(|reply| routes::delete_all(cx, &mut self.alerts, &request.namespace, reply)),
            Command::SetAlertRoute(route) => {
                routes::set(cx, (&mut self.alerts, formats), actor, route)
            }
            Command::DeleteAlertRoute(request) => {
                routes::delete(cx, &mut self.alerts, actor, &request)
            }
            Command::TestAlertRoute(request) => routes::test(cx, actor, &request),
            Command::NextAlertNotice { namespace, route } => {
                Ok(self.alerts.next_notice(cx, &namespace, &route))
            }
            Command::AlertTried(tried) => Ok(self.alerts.tried(cx, tried)),
            Command::CreateToken { token, hash } => tokens::create(cx, formats, actor, token, hash),
            Command::Access(change) => crate::tenants::access::change(cx, formats, actor, change),
            Command::RevokeToken(request) => tokens::revoke(cx, actor, request.name),
            Command::Backup(backup) => Ok(note_backup(cx, actor, backup)),
            Command::Restore { request, has_history } => {
                self.restores.take(cx, formats, actor, request, has_history)
            }
        }
    }

    fn route_message(&mut self, link: LinkId, message: FromWorker) {
        let Leader { cx, tasks, queues, dispatch, attempts, workers, .. } = self;
        let is_direct = |cx: &Context, id| cx.state().workers[&id].info.direct;
        match (message.kind, workers.hear(cx, link)) {
            (Some(from_worker::Kind::Hello(hello)), None) => self.route_hello(link, hello),
            (_, None) => {
                workers.close_link(cx, link, "this leader has had no hello on the link".into())
            }
            (Some(from_worker::Kind::Claims(claims)), Some(id)) => {
                dispatch.take_claims(cx, (tasks, workers), attempts, id, claims.claims)
            }
            (Some(from_worker::Kind::Heartbeat(beat)), Some(id)) => {
                attempts.take_heartbeat(cx, id, &beat);
                workers.take_heartbeat(cx, id, &beat);
                dispatch.acknowledge(cx, id, &beat);
            }
            (Some(from_worker::Kind::Reports(list)), Some(id)) => {
                self.route_reports(id, list.reports)
            }
            (Some(from_worker::Kind::Locks(list)), Some(id)) if is_direct(cx, id) => {
                tasks.take_locks(cx, queues, workers, id, &list)
            }
            (Some(from_worker::Kind::Goodbye(_)), Some(id)) => {
                attempts.take_back_unlisted(cx, id, &[], u64::MAX);
                workers.remove(cx, id, "it stopped");
            }
            _ => {}
        }
    }

    fn route_reports(&mut self, worker: WorkerId, list: Vec<ClaimReport>) {
        let ids = list.iter().map(|report| report.id).filter(|id| *id != 0).collect();
        for ClaimReport { claim, report, .. } in list {
            let Leader { cx, runs, attempts, workers, formats, .. } = self;
            let known = &cx.state().workers[&worker];
            // Without a task, the attempt has ended already.
            match known.claims.get(&claim).copied().zip(report.and_then(|report| report.kind)) {
                Some((at, report::Kind::Step(step))) => {
                    steps::reports::take(cx, runs, workers, formats, at, step)
                }
                Some((at, other)) if known.info.direct => {
                    reports::take_from_link(cx, attempts, (workers, formats), (worker, at), other)
                }
                _ => {}
            }
            route_changes(self);
        }
        reports::confirm(&mut self.cx, &self.workers, worker, ids);
    }

    fn route_hello(&mut self, link: LinkId, hello: Hello) {
        let Hello { worker, stream, declaration, format, handler_slots, resizable } = hello;
        let Leader { cx, schedules, runs, queues, workers, declarations, formats, .. } = self;
        let mut info = worker.unwrap_or_default();
        let sizes = Sizes { believed: info.slots, is_resizable: resizable, handler_slots };
        let checked = check_worker(cx, queues, formats, &mut info).map_err(Objection::from);
        let applier = Applier { cx, schedules, runs, queues, formats };
        match checked.and_then(|()| declarations.take(applier, workers, &info, declaration)) {
            Ok(warnings) => {
                workers.welcome(cx, queues, (link, stream), (info, format, sizes), warnings)
            }
            Err(objection) => workers.refuse(cx, link, &info, objection),
        }
    }
}
