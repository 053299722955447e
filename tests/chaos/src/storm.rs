//! Faults under load, and the checks afterwards.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_client::v1::AttemptState;
use duely_harness::{PATIENCE, eventually};
use duely_proto::time::MILLI;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha12Rng;

use crate::check::Evidence;
use crate::faults::{Fault, FaultLog};
use crate::history::History;
use crate::load::Load;
use crate::site::{Role, Site, direct_count};
use crate::{block_on, failovers, order_checks, say, witness, workflows};

#[derive(clap::Args)]
pub struct Storm {
    /// Strike each kind of fault once, briefly, under a light load.
    #[arg(long, conflicts_with_all = ["faults", "runs", "rate"])]
    short: bool,
    /// Go on until so many faults have struck.
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Go on until so many runs are acknowledged.
    #[arg(long, default_value_t = 1_000_000)]
    runs: u64,
    /// Runs submitted a second.
    #[arg(long, default_value_t = 1_300)]
    rate: u64,
    /// How many of the four workers are direct.
    #[arg(long, default_value_t = 2, value_parser = direct_count())]
    direct: usize,
    /// It sets the order and the length of the faults, though not what they meet.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

impl Storm {
    pub fn run(mut self) {
        if self.short {
            (self.faults, self.runs, self.rate) = (0, 0, 20);
        }
        let site = Site::start(&["--snapshot-interval", "1m"], self.direct);
        let (load, fault_log, began) =
            (Load::start(&site, self.rate, 4), Mutex::default(), Instant::now());
        self.strike_alone(&site, &fault_log);
        self.strike_together(&site, &load, &fault_log);
        let (lasted, fault_log) = (began.elapsed(), fault_log.into_inner().expect("no panic"));

        say("all is healed; waiting for the work to end");
        let told = load.finish(&site);
        let (history, lines) = (read_history(&site), witness::read(&site.witness_file()));
        let steps = workflows::read(&site.cluster.dir().join(workflows::FILE));
        let evidence = Evidence { told, lines, steps, history, freezes: fault_log.freezes.clone() };
        report(&evidence, &fault_log, lasted);
        let findings = evidence.check().0;
        for (check, cases) in &findings {
            println!("{check}: {} times, such as {:#?}", cases.len(), &cases[..cases.len().min(5)]);
        }
        assert!(findings.is_empty(), "promises were broken");
        order_checks::report(&evidence.told.orders, &evidence.history);
        check_each_kind_worked(&site, &evidence);
        for outage in &fault_log.etcd_outages {
            let (middle, end) = (outage.start.midpoint(outage.end), outage.end);
            let gap = witness::longest_gap(&evidence.lines, middle, end);
            assert!(gap < end - middle, "nothing started while etcd was down");
        }
        // The short storm runs beside other tests, which can really starve a leader.
        let needless = failovers::needless(&site, &fault_log.struck);
        let is_excused = |line: &String| self.short && !line.contains("\"gone\"");
        assert!(needless.iter().all(is_excused), "no fault explains these: {needless:#?}");
        site.check_alive();
        check_other_indexes(&site, &evidence.history);
        println!("Every promise held.");
    }

    fn longest(&self) -> Duration {
        Duration::from_secs(if self.short { 4 } else { 10 })
    }

    /// The faults that touch everything.
    fn strike_alone(&self, site: &Site, fault_log: &Mutex<FaultLog>) {
        let outage = Duration::from_secs(if self.short { 10 } else { 60 });
        let rng = &mut ChaCha12Rng::seed_from_u64(self.seed);
        for fault in
            [Fault::EtcdDown(outage), Fault::KafkaDown(outage), Fault::RollingRestart(!self.short)]
        {
            site.wait_leader();
            sleep(self.longest() / 2);
            fault.strike(site, rng, self.longest(), fault_log);
            site.wait_ready();
        }
    }

    /// Masters, workers, services and the network are each harmed by a thread of their own, so that
    /// faults overlap.
    fn strike_together(&self, site: &Site, load: &Load, fault_log: &Mutex<FaultLog>) {
        use Fault::*;
        let decks = [
            vec![
                KillLeader,
                FreezeLeader,
                StopLeader,
                FullDisk,
                CorruptIndex,
                KillGateway,
                FreezeGateway,
            ],
            [Role::Worker, Role::DirectWorker]
                .into_iter()
                .flat_map(|role| [KillWorker(role), FreezeWorker(role)])
                .collect(),
            vec![LoseBroker, LoseEtcdMember],
            // One thread makes all cuts, so that none mends another's.
            [Fault::cuts(), vec![Deafen, Mute]].concat(),
        ];
        let is_enough = || {
            fault_log.lock().expect("no panic").struck.len() >= self.faults
                && load.acknowledged() >= self.runs
        };
        let runtime = tokio::runtime::Handle::current();
        let play = |mut deck: Vec<Fault>, seed: u64| {
            deck.retain(|fault| fault.applies(site));
            let (_entered, rng) = (runtime.enter(), &mut ChaCha12Rng::seed_from_u64(seed));
            // The longer the deck, the shorter the rest: a broker needs time to catch up.
            let rest = self.longest() * if self.short { 2 } else { 3 } / deck.len() as u32;
            for round in 0.. {
                deck.shuffle(rng);
                for fault in &deck {
                    if round > 0 && is_enough() {
                        return;
                    }
                    sleep(rng.random_range(Duration::ZERO..rest));
                    fault.strike(site, rng, self.longest(), fault_log);
                }
            }
        };
        std::thread::scope(|scope| {
            for (deck, number) in decks.into_iter().zip(1..) {
                scope.spawn(move || play(deck, self.seed.wrapping_mul(5).wrapping_add(number)));
            }
        });
    }
}

/// The checks prove nothing of a kind of worker that never ran a workflow, or anything under a lock.
fn check_each_kind_worked(site: &Site, evidence: &Evidence) {
    for role in [Role::Worker, Role::DirectWorker] {
        let workers = site.workers_of(role);
        let is_own = |line: &&witness::Line| workers.iter().any(|it| it.name() == &*line.worker);
        let starts = evidence.lines.iter().filter(|line| line.is_start).filter(is_own);
        let (all, locked) = (starts.clone().count(), starts.filter(|it| it.lock.is_some()).count());
        println!("{} × {role:?}: {all} starts, {locked} of them under a lock", workers.len());
        assert!(workers.is_empty() || locked > 0, "no {role:?} ever held a lock");
        let job = workflows::JOBS[usize::from(role == Role::Worker)];
        let ended = evidence.history.runs.values().filter(|run| *run.job == *job).count();
        println!("{} × {role:?}: {ended} workflows", workers.len());
        assert!(workers.is_empty() || ended > 0, "no {role:?} ever ran a workflow");
    }
}

/// Damage to an index can show first when it is read, and it is then built again.
fn read_history(site: &Site) -> History {
    say(format_args!("reading the history of m{}", site.wait_leader()));
    eventually("history", 5 * PATIENCE, || block_on(History::read(&site.client)))
}

/// Each master in turn is left to lead, and must tell the same story.
fn check_other_indexes(site: &Site, first: &History) {
    for _ in 1..site.masters.len() {
        let old = &site.masters[site.wait_leader()];
        old.term();
        old.wait();
        let history = read_history(site);
        let sizes = [first, &history].map(|it| (it.runs.len(), it.attempts.len()));
        assert!(history == *first, "the masters' histories differ: {sizes:?} runs and attempts");
    }
}

fn report(evidence: &Evidence, fault_log: &FaultLog, lasted: Duration) {
    let Evidence { told, history, lines, .. } = evidence;
    let mut kinds = BTreeMap::<String, usize>::new();
    fault_log.struck.iter().for_each(|(fault, ..)| *kinds.entry(fault.kind()).or_default() += 1);
    println!("{} faults in {lasted:.0?}: {kinds:?}", fault_log.struck.len());
    let (runs, cancels) = (told.submitted.len(), told.cancelled.len());
    println!("{runs} runs and {cancels} cancels were acknowledged");
    let spans = history.runs.values().filter_map(|run| run.span);
    let instants: u64 = spans.map(|(count, _)| count).sum();
    println!(
        "{} runs are in history; {instants} instants were skipped or missed",
        history.runs.len()
    );
    let ended = |how| history.attempts.iter().filter(|(_, state)| *state == how).count();
    let (lost, interrupted) = (ended(AttemptState::Lost), ended(AttemptState::Interrupted));
    println!("{} attempts: {lost} lost, {interrupted} interrupted", history.attempts.len());
    let [signalled, timed_out] = workflows::races(&evidence.steps);
    println!("{signalled} racing waits took their signal, and {timed_out} timed out");
    for outage in &fault_log.etcd_outages {
        let gap = witness::longest_gap(lines, outage.start, outage.end);
        println!("While etcd was down, the longest gap in starts was {} ms", gap / MILLI);
    }
}
