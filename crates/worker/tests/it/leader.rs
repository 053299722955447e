//! The leader's side of the link, as a test needs it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use duely_proto::direct::{self, StepRecord, StepReport, step_report};
use duely_proto::formats;
use duely_proto::v1::{StepKind, StepState};
use duely_proto::wire::link_server::Link;
use duely_proto::wire::{self, from_worker, to_worker};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

type Replies<T> = Result<Response<BoxStream<'static, Result<T, Status>>>, Status>;

#[derive(Default)]
pub struct Script {
    /// Granted in turn, and offered at each heartbeat.
    pub waiting: VecDeque<wire::Grant>,
    /// Each granted claim, and its run.
    pub granted: Vec<(u64, u64)>,
    /// The runs whose ends are confirmed.
    pub ended: BTreeSet<u64>,
    /// How far this leader's clock is ahead.
    pub skew_us: i64,
    pub items: Vec<String>,
    pub outcomes: Vec<u8>,
    /// Bulk reads send their first part, and then nothing more.
    pub reads_hang: bool,
    pub reads: usize,
    /// It is of the release before steps.
    pub is_old: bool,
    /// Every step report so far. A function succeeds, and anything else waits as a sleep.
    pub steps: Vec<StepReport>,
    /// Large values, by their references.
    pub values: BTreeMap<String, Vec<u8>>,
    pub hellos: Vec<wire::Hello>,
    pub heartbeat: wire::Heartbeat,
    pub goodbye: bool,
    pub authorization: Option<String>,
    out: Option<mpsc::Sender<Result<wire::ToWorker, Status>>>,
}

impl Script {
    pub fn send(&self, kind: to_worker::Kind) {
        if let Some(out) = &self.out {
            let _ = out.try_send(Ok(wire::ToWorker { kind: Some(kind) }));
        }
    }

    pub fn offer(&self) {
        self.send(to_worker::Kind::Offer(wire::Offer {
            count: self.waiting.len() as u32,
            fast: 0,
        }));
    }

    fn receive(&mut self, message: from_worker::Kind) {
        match message {
            from_worker::Kind::Hello(hello) => {
                self.hellos.push(hello);
                let format = if self.is_old { 0 } else { formats::NEWEST };
                self.send(to_worker::Kind::Welcome(wire::Welcome { format, ..Default::default() }));
            }
            from_worker::Kind::Ping(wire::Ping { sent_us }) => {
                let leader_us = duely_service::now_us() + self.skew_us;
                self.send(to_worker::Kind::Pong(wire::Pong { sent_us, leader_us }));
            }
            from_worker::Kind::Claims(claims) => {
                let mut answers = wire::Answers::default();
                for claim in claims.claims {
                    let Some(grant) = self.waiting.pop_front() else {
                        answers.refused.push(claim.id);
                        continue;
                    };
                    self.granted.push((claim.id, grant.attempt.as_ref().unwrap().run));
                    answers.grants.push(wire::Grant { claim: claim.id, ..grant });
                }
                self.send(to_worker::Kind::Answers(answers));
            }
            from_worker::Kind::Reports(sent) => {
                sent.reports.into_iter().for_each(|report| self.record(report));
            }
            from_worker::Kind::Locks(_) => panic!("only a gateway sends {message:?}"),
            from_worker::Kind::Heartbeat(beat) => {
                let ended = self.granted.iter().filter(|(_, run)| self.ended.contains(run));
                let ended = ended.map(|(claim, _)| *claim).collect();
                self.send(to_worker::Kind::Ack(wire::HeartbeatAck {
                    id: beat.id,
                    ended,
                    floor: None,
                }));
                self.heartbeat = beat;
                self.offer();
            }
            from_worker::Kind::Goodbye(_) => self.goodbye = true,
        }
    }

    fn record(&mut self, wire::ClaimReport { id, claim, report }: wire::ClaimReport) {
        let Some(wire::report::Kind::Step(report)) = report.unwrap().kind else {
            panic!("only a gateway sends reports that are no steps")
        };
        let (kind, state, code) = match report.kind.clone().unwrap() {
            step_report::Kind::Code(code) => (StepKind::Code, StepState::Succeeded, code),
            _ => (StepKind::Sleep, StepState::Waiting, direct::StepCode::default()),
        };
        let step = Some(StepRecord {
            name: report.name.clone(),
            revision: 1,
            kind: kind.into(),
            state: state.into(),
            value: code.result,
            value_reference: code.result_reference,
            ..StepRecord::default()
        });
        self.steps.push(report);
        self.send(to_worker::Kind::Step(direct::StepNews { claim, step }));
        self.send(to_worker::Kind::Committed(wire::Committed { reports: vec![id] }));
    }

    fn stream<T: Send + 'static>(&mut self, parts: Vec<T>) -> Replies<T> {
        self.reads += 1;
        let parts = stream::iter(parts).map(Ok);
        Ok(Response::new(match self.reads_hang {
            true => parts.take(1).chain(stream::pending()).boxed(),
            false => parts.boxed(),
        }))
    }
}

#[derive(Clone, Default)]
pub struct Leader(Arc<Mutex<Script>>);

impl Leader {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }
}

#[tonic::async_trait]
impl Link for Leader {
    type OpenStream = BoxStream<'static, Result<wire::ToWorker, Status>>;
    type ReadItemsStream = BoxStream<'static, Result<wire::Items, Status>>;
    type ReadOutcomesStream = BoxStream<'static, Result<wire::Lines, Status>>;
    type ReadStepsStream = BoxStream<'static, Result<direct::StepRecords, Status>>;
    type ReadValueStream = BoxStream<'static, Result<direct::Lines, Status>>;

    async fn open(&self, request: Request<Streaming<wire::FromWorker>>) -> Replies<wire::ToWorker> {
        let (out, replies) = mpsc::channel(1024);
        let authorization = request.metadata().get("authorization");
        self.script().authorization = authorization.map(|value| value.to_str().unwrap().into());
        self.script().out = Some(out);
        let (leader, mut inbound) = (self.clone(), request.into_inner());
        tokio::spawn(async move {
            while let Ok(Some(message)) = inbound.message().await {
                leader.script().receive(message.kind.unwrap());
            }
        });
        Ok(Response::new(ReceiverStream::new(replies).boxed()))
    }

    /// In chunks of four.
    async fn read_items(&self, request: Request<wire::ReadItemsRequest>) -> Replies<wire::Items> {
        let (mut script, range) = (self.script(), request.get_ref().range.unwrap());
        let chunks = script.items.chunks(4).zip((0..).step_by(4));
        let chunks =
            chunks.filter(|(_, at)| at + 4 > range.first && *at < range.first + range.count);
        let chunks =
            chunks.map(|(items, first)| wire::Items { first, items: items.into() }).collect();
        script.stream(chunks)
    }

    /// In pieces that end anywhere.
    async fn read_outcomes(&self, _: Request<wire::AttemptRef>) -> Replies<wire::Lines> {
        let mut script = self.script();
        let size = if script.reads_hang { 50 } else { 33 };
        let pieces = script.outcomes.chunks(size).map(|data| wire::Lines { data: data.into() });
        let pieces = pieces.collect();
        script.stream(pieces)
    }

    async fn read_steps(
        &self,
        _: Request<direct::ReadStepsRequest>,
    ) -> Replies<direct::StepRecords> {
        Err(Status::not_found("the attempt has ended"))
    }

    /// In pieces that end anywhere.
    async fn read_value(
        &self,
        request: Request<direct::ReadValueRequest>,
    ) -> Replies<direct::Lines> {
        let mut script = self.script();
        let pieces = script.values[&request.get_ref().reference].chunks(100_000);
        let pieces = pieces.map(|data| direct::Lines { data: data.into() }).collect();
        script.stream(pieces)
    }

    async fn write_value(
        &self,
        request: Request<Streaming<direct::ValuePiece>>,
    ) -> Result<Response<direct::WrittenValue>, Status> {
        let (mut pieces, mut value) = (request.into_inner(), Vec::new());
        while let Some(piece) = pieces.message().await? {
            assert_eq!(piece.token.is_empty(), !value.is_empty());
            value.extend(piece.data);
        }
        let mut script = self.script();
        let reference = format!("value-{}", script.values.len());
        script.values.insert(reference.clone(), value);
        Ok(Response::new(direct::WrittenValue { reference }))
    }
}
