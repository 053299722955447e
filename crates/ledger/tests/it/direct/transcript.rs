//! Runs a transcript.

use duely_ledger::{DirectConfig, DirectEffect, DirectInput, DirectLedger};
use duely_proto::direct::{self, Ending, report, server_message, worker_message};
use duely_proto::time::{MILLI, SECOND};

/// A welcomed worker with this many slots, a drain timeout of 2 s, and room for 512 KiB of logs.
pub fn check(slots: u32, fast_slots: u32, transcript: &str) {
    let mut player = Player::new(slots, fast_slots);
    ["+0", "> welcome", "> ack"].into_iter().for_each(|line| player.play(line));
    player.check(transcript);
}

/// A worker with one slot that has only just started.
pub fn check_from_start(transcript: &str) {
    Player::new(1, 0).check(transcript);
}

struct Player {
    ledger: DirectLedger,
    now: i64,
    stream: u64,
    /// The latest heartbeat.
    beat: u64,
    seen: Vec<String>,
}

impl Player {
    fn new(slots: u32, fast_slots: u32) -> Player {
        let (drain_timeout, log_buffer) = (2 * SECOND, 512 << 10);
        let config = DirectConfig { slots, fast_slots, drain_timeout, log_buffer, seed: 1 };
        Player { ledger: DirectLedger::new(config), now: 0, stream: 0, beat: 0, seen: Vec::new() }
    }

    fn check(&mut self, transcript: &str) {
        self.seen.clear();
        let expected: Vec<&str> =
            transcript.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        expected.iter().filter(|line| !line.starts_with('<')).for_each(|line| self.play(line));
        let seen = self.seen.join("\n");
        assert!(seen == expected.join("\n"), "the ledger did this instead:\n{seen}\n");
    }

    /// `+N` hides heartbeats. `+N INPUT` also answers each of them with that input.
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
        let (ms, answer) = line[1..].split_once(' ').unwrap_or((&line[1..], ""));
        let end = self.now + ms.parse::<i64>().unwrap() * MILLI;
        while self.ledger.next_wake() <= end {
            self.now = self.now.max(self.ledger.next_wake());
            let beat = self.beat;
            self.flush(false);
            if !answer.is_empty() && self.beat != beat {
                self.ledger.step(self.now, self.input(answer));
            }
        }
        self.now = end;
    }

    fn input(&self, text: &str) -> DirectInput {
        use server_message::Kind;
        let words: Vec<&str> = text.split(' ').collect();
        let has = |word: &str| words.contains(&word);
        let named = |name: &str| -> Option<u64> {
            words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
        };
        let claim = words.get(1).and_then(|word| word.parse().ok()).unwrap_or(0);
        let (stream, word) = (named("stream").unwrap_or(self.stream), words.get(2).copied());
        let received = |kind: Option<Kind>| {
            let messages = vec![direct::ServerMessage { kind }];
            DirectInput::Received { stream, message: direct::ToWorker { messages } }
        };
        let ending = |default: &str| {
            let name = word.filter(|word| !word.contains('=')).unwrap_or(default).to_uppercase();
            Ending::from_str_name(&format!("ENDING_{name}")).unwrap().into()
        };
        let (handle, size) = (named("handle").unwrap_or(0), named("kib").unwrap_or(0) << 10);
        match words[0] {
            "unknown" => received(None),
            "welcome" => received(Some(Kind::Welcome(direct::Welcome::default()))),
            "ack" => {
                let heartbeat = named("beat").unwrap_or(self.beat);
                received(Some(Kind::Ack(direct::Ack { heartbeat, locks: !has("without-locks") })))
            }
            "start" => received(Some(Kind::Start(direct::Start {
                claim,
                max_silence_us: 7 * SECOND,
                max_lock_silence_us: 2500 * MILLI,
                lock: if has("lock") { "own".into() } else { String::new() },
                fencing_token: if has("lock") { 40 } else { 0 },
                ..Default::default()
            }))),
            "refuse" => received(Some(Kind::Refused(claim))),
            "stop" => {
                received(Some(Kind::Stop(direct::Stop { claim, ending: ending("Cancelled") })))
            }
            "committed" => received(Some(Kind::Committed(claim))),
            "answer" => {
                let fencing_token = named("token").unwrap_or(0);
                let error = if fencing_token == 0 { "deadlock".into() } else { String::new() };
                received(Some(Kind::Lock(direct::LockAnswer { id: claim, fencing_token, error })))
            }
            "told-to-drain" => received(Some(Kind::Drain(direct::Drain {}))),
            "closed" => DirectInput::Closed { stream, refused: has("refused") },
            "taken" => DirectInput::LogsTaken { stream },
            "ended" => {
                let (ending, result) = (ending("Succeeded"), "x".repeat(size as usize));
                let outcome = direct::Outcome { ending, result, ..Default::default() };
                DirectInput::Ended { claim, outcome }
            }
            "accepted" => DirectInput::Accepted { claim, started_us: 1 },
            "checkpoint" => DirectInput::Checkpoint { claim, checkpoint: word.unwrap().into() },
            "items" => DirectInput::Items { claim, items: direct::Items::default() },
            "step" => {
                let report =
                    direct::StepReport { name: word.unwrap().into(), ..Default::default() };
                DirectInput::Step { claim, report }
            }
            "news" => {
                let record =
                    direct::StepRecord { name: word.unwrap().into(), ..Default::default() };
                received(Some(Kind::Step(direct::StepNews { claim, step: Some(record) })))
            }
            "progress" => {
                let message = word.unwrap().into();
                DirectInput::Progress(direct::Progress { claim, fraction: 0.5, message })
            }
            "log" => {
                let (sequence, data) = (word.unwrap().parse().unwrap(), vec![b'x'; size as usize]);
                let (token, last) = (claim.to_string(), has("last"));
                DirectInput::Log { claim, piece: direct::Log { token, sequence, data, last } }
            }
            "lock" => DirectInput::Lock { claim, handle, name: word.unwrap().into() },
            "unlock" => DirectInput::Unlock { claim, handle },
            "starved" => DirectInput::Starved("no memory".into()),
            "fed" => DirectInput::Starved(String::new()),
            "drain" => DirectInput::Drain,
            other => panic!("no input is called {other}"),
        }
    }

    fn flush(&mut self, show_beats: bool) {
        for effect in self.ledger.flush(self.now, self.now) {
            for text in self.describe(effect) {
                if show_beats || !text.starts_with("beat") {
                    self.seen.push(format!("< {text}"));
                }
            }
        }
    }

    fn describe(&mut self, effect: DirectEffect) -> Vec<String> {
        vec![match effect {
            DirectEffect::Send(batch) => {
                let kinds = batch.messages.into_iter().map(|message| message.kind.unwrap());
                return kinds.map(|kind| self.describe_message(kind)).collect();
            }
            DirectEffect::Open { stream } => {
                self.stream = stream;
                format!("open {stream}")
            }
            DirectEffect::Close => "close".into(),
            DirectEffect::Start(start) => format!("start {}", start.claim),
            DirectEffect::Stop { claim, ending } => format!("stop {claim} {ending:?}"),
            DirectEffect::ItemsCommitted { claim } => format!("items of {claim} committed"),
            DirectEffect::Locked { claim, handle, result } => {
                format!("locked {claim} handle={handle} {result:?}")
            }
            DirectEffect::Step { claim, record } => format!("news {claim} {}", record.name),
            DirectEffect::Draining => "draining".into(),
            DirectEffect::Drained { uncommitted: 0 } => "drained".into(),
            DirectEffect::Drained { uncommitted } => format!("drained, {uncommitted} uncommitted"),
            DirectEffect::Refused => "refused".into(),
        }]
    }

    fn describe_message(&mut self, message: worker_message::Kind) -> String {
        use worker_message::Kind;
        let when = |is: bool, text: &str| if is { text.to_owned() } else { String::new() };
        let parts = match message {
            Kind::Heartbeat(beat) => {
                self.beat = beat.id;
                let lock =
                    |it: &direct::Lock| format!("{}#{}={}", it.name, it.id, it.fencing_token);
                let mut parts = vec![
                    format!("beat {}", beat.id),
                    when(!beat.open.is_empty(), &format!("open={:?}", beat.open)),
                    when(!beat.started.is_empty(), &format!("started={:?}", beat.started)),
                ];
                parts.extend(beat.locks.iter().map(lock));
                parts.extend(beat.progress.iter().map(|it| format!("{}:{}", it.claim, it.message)));
                parts.extend([when(beat.draining, "draining"), beat.starved]);
                parts
            }
            Kind::Claim(claim) => {
                vec![format!("claim {}", claim.id), when(claim.fast_only, "fast")]
            }
            Kind::Report(direct::Report { id, claim, kind }) => {
                let what = match kind.unwrap() {
                    report::Kind::Outcome(end) => {
                        format!("{:?}{}", end.ending(), when(end.log_cut, ", log cut"))
                    }
                    report::Kind::Checkpoint(text) => format!("checkpoint {text}"),
                    report::Kind::Items(_) => "items".into(),
                    report::Kind::Step(step) => format!("step {}", step.name),
                    report::Kind::AcceptedUs(_) => "accepted".into(),
                };
                vec![format!("report {id}: {claim} {what}")]
            }
            Kind::Log(log) => {
                vec![format!("log {} {}", log.token, log.sequence), when(log.last, "last")]
            }
            Kind::Goodbye(_) => vec!["goodbye".into()],
            Kind::Hello(_) => panic!("the hello is the caller's"),
        };
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
    }
}
