//! Runs a transcript.

use duely_ledger::{Config, Effect, Input, Ledger};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{self, Ending, from_worker, report, to_worker};
use duely_proto::{direct, formats};

/// A worker with this many slots, a drain timeout of 2 s, a lease and a leader.
pub fn check(slots: u32, fast_slots: u32, transcript: &str) {
    let config = Config { slots, fast_slots, drain_timeout: 2 * SECOND, ..Config::default() };
    let mut player = Player { ledger: Ledger::new(config), now: 0, beat: 0, seen: Vec::new() };
    player.play("> lease; welcome");
    player.seen.clear();
    let expected: Vec<&str> = transcript.lines().map(str::trim).filter(|l| !l.is_empty()).collect();
    expected.iter().filter(|line| !line.starts_with('<')).for_each(|line| player.play(line));
    let seen = player.seen.join("\n");
    assert!(seen == expected.join("\n"), "the ledger did this instead:\n{seen}\n");
}

struct Player {
    ledger: Ledger,
    now: i64,
    /// The latest heartbeat.
    beat: u64,
    seen: Vec<String>,
}

fn link(kind: to_worker::Kind) -> Input {
    Input::Link(wire::ToWorker { kind: Some(kind) })
}

fn ticket(number: u64) -> Option<wire::Ticket> {
    Some(wire::Ticket { epoch: 1, number })
}

impl Player {
    /// `+N` hides heartbeats, and `+N alive` renews the lease as the time passes.
    fn play(&mut self, line: &str) {
        self.seen.push(line.into());
        if let Some(inputs) = line.strip_prefix("> ") {
            for words in inputs.split("; ") {
                match words.strip_prefix("frozen ") {
                    Some(ms) => self.now += ms.parse::<i64>().unwrap() * MILLI,
                    None => self.ledger.step(self.now, self.input(words)),
                }
            }
            return self.flush(true);
        }
        let (ms, mode) = line[1..].split_once(' ').unwrap_or((&line[1..], ""));
        let end = self.now + ms.parse::<i64>().unwrap() * MILLI;
        while self.ledger.next_wake() <= end {
            self.now = self.now.max(self.ledger.next_wake());
            if mode == "alive" {
                self.ledger.step(self.now, Input::LeaseAlive { sent: self.now });
            }
            self.flush(mode == "beats");
        }
        self.now = end;
    }

    fn input(&self, text: &str) -> Input {
        let words: Vec<&str> = text.split(' ').collect();
        let numbers: Vec<u64> = words.iter().filter_map(|word| word.parse().ok()).collect();
        let named = |name: &str| -> Option<u64> {
            words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        };
        let (first, floor) =
            (numbers.first().copied().unwrap_or(0), named("floor").and_then(ticket));
        let (claim, partition) = (first, named("p").unwrap_or(0) as u32);
        let answers = |grants, refused| {
            link(to_worker::Kind::Answers(wire::Answers {
                grants,
                refused,
                floor,
                ..<_>::default()
            }))
        };
        match words[0] {
            "ticket" | "corrupt" => Input::Dispatch {
                partition,
                offset: named("at").unwrap_or(first),
                ticket: ticket(first).filter(|_| words[0] == "ticket"),
                transit_us: 0,
            },
            "revoked" => Input::Revoked(vec![partition]),
            "welcome" => {
                let format = named("format").map_or(formats::NEWEST, |format| format as u32);
                link(to_worker::Kind::Welcome(wire::Welcome { format, ..Default::default() }))
            }
            "step" => {
                let report = direct::StepReport { name: words[2].into(), ..Default::default() };
                Input::Step { claim, report }
            }
            "news" => {
                let step = Some(direct::StepRecord { name: words[2].into(), ..Default::default() });
                link(to_worker::Kind::Step(direct::StepNews { claim, step }))
            }
            "committed" => link(to_worker::Kind::Committed(wire::Committed { reports: numbers })),
            "unlinked" => Input::Unlinked,
            "grant" => {
                let grant = |&claim: &u64| wire::Grant {
                    claim,
                    attempt: Some(wire::AttemptRef { run: claim, ..Default::default() }),
                    lost_after_us: named("lost_after").unwrap_or(8) as i64 * SECOND,
                    lock: if words.contains(&"lock") { "key".into() } else { String::new() },
                    ..Default::default()
                };
                answers(numbers.iter().map(grant).collect(), Vec::new())
            }
            "ahead" => {
                let lock = wire::LockAhead { claim, lock: "key".into(), ..Default::default() };
                let answers = wire::Answers { locks_ahead: vec![lock], ..Default::default() };
                link(to_worker::Kind::Answers(answers))
            }
            "refuse" => answers(Vec::new(), numbers),
            "ack" => {
                let id = named("beat").unwrap_or(self.beat);
                link(to_worker::Kind::Ack(wire::HeartbeatAck { id, ended: numbers, floor }))
            }
            "offer" => {
                let fast = named("fast").unwrap_or(0) as u32;
                link(to_worker::Kind::Offer(wire::Offer { count: first as u32, fast }))
            }
            "kill" => link(to_worker::Kind::Kill(wire::Kill { claims: numbers })),
            "lease" => {
                Input::LeaseAlive { sent: self.now - named("ago").unwrap_or(0) as i64 * MILLI }
            }
            "lease-gone" => Input::LeaseGone,
            "locked" => Input::Locked { claim, result: Ok(()) },
            "busy" => Input::Locked { claim, result: Err("held".into()) },
            "unlocked" => Input::Unlocked { claim },
            "accepted" => Input::Accepted { claim, started_us: 1 },
            "ended" => {
                let name =
                    format!("ENDING_{}", words.get(2).unwrap_or(&"Succeeded").to_uppercase());
                let ending = Ending::from_str_name(&name).unwrap().into();
                Input::Ended { claim, outcome: wire::Outcome { ending, ..Default::default() } }
            }
            "starved" => Input::Starved("no memory".into()),
            "fed" => Input::Starved(String::new()),
            "drain" => Input::Drain,
            other => panic!("no input is called {other}"),
        }
    }

    fn flush(&mut self, show_beats: bool) {
        for effect in self.ledger.flush(self.now) {
            let text = self.describe(effect);
            if show_beats || !text.starts_with("beat") {
                self.seen.push(format!("< {text}"));
            }
        }
    }

    fn describe(&mut self, effect: Effect) -> String {
        let list = |items: Vec<String>| items.join(", ");
        match effect {
            Effect::Send(message) => match message.kind.unwrap() {
                from_worker::Kind::Claims(claims) => {
                    let claim = |claim: &wire::Claim| match claim.ticket {
                        Some(ticket) => format!("{} for ticket {}", claim.id, ticket.number),
                        None => {
                            format!("{}{}", claim.id, if claim.fast_only { " fast" } else { "" })
                        }
                    };
                    format!("claim {}", list(claims.claims.iter().map(claim).collect()))
                }
                from_worker::Kind::Heartbeat(beat) => {
                    self.beat = beat.id;
                    let draining = if beat.draining { "draining" } else { "" };
                    format!("beat {:?} {draining}{}", beat.claims, beat.starved).trim_end().into()
                }
                from_worker::Kind::Reports(sent) => {
                    let step = |it: wire::ClaimReport| match it.report.unwrap().kind {
                        Some(report::Kind::Step(step)) => {
                            format!("{}: {} {}", it.id, it.claim, step.name)
                        }
                        other => panic!("the link carried {other:?}"),
                    };
                    format!("steps {}", list(sent.reports.into_iter().map(step).collect()))
                }
                from_worker::Kind::Goodbye(_) => "goodbye".into(),
                other => panic!("the ledger sent {other:?}"),
            },
            Effect::Commit { partition, next } => format!("commit p={partition} {next}"),
            Effect::Lock { claim, .. } => format!("lock {claim}"),
            Effect::Unlock { claim } => format!("unlock {claim}"),
            Effect::Start(grant) => format!("start {}", grant.claim),
            Effect::Stop { claim, ending } => format!("stop {claim} {ending:?}"),
            Effect::Report(reports) => {
                let report = |report: wire::Report| match (report.attempt.unwrap().run, report.kind)
                {
                    (run, Some(report::Kind::Outcome(end))) => format!("{run} {:?}", end.ending()),
                    (run, _) => format!("{run} Accepted"),
                };
                format!("report {}", list(reports.into_iter().map(report).collect()))
            }
            Effect::Step { claim, record } => format!("news {claim} {}", record.name),
            Effect::Draining => "draining".into(),
            Effect::Drained => "drained".into(),
        }
    }
}
