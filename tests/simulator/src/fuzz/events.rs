//! The data of events, which conditions read and which debounces and batches put together.

use duely_core::{CheckedApply, Command, Input, RequestId};
use duely_proto::time::MILLI;
use duely_proto::wire::MasterInfo;
use duely_proto::{DEFAULT, RunId, formats, v1};

use super::mutate;
use super::records::{go_on, serve, take_over};
use crate::random::Random;

const JOBS: &str = r#"
jobs:
  - name: large
    run: {handler: work}
    trigger:
      event: order
      if: event.items.exists(it, it.count * it.price > 10.5) && event.note.startsWith('caf')
      params: {account: event.account.id, first: "event.items[0].count"}
      debounce: {key: "{account}", quiet: 1s}
  - name: all
    trigger:
      webhook: {scheme: github, secret: HOOK}
      batch: {size: 3, wait: 1s}
    steps:
      - {name: check, run: {handler: work}, if: "input.all(it, it.account.id % 2 == 1)"}
      - {name: clean, run: {handler: work}, after: [check], when: always}
"#;

const DATA: &str = r#"{"account": {"id": 17}, "note": "café \u0061", "paid": true, "coupon": null,
    "items": [{"count": 3.0, "price": 4.25}, {"count": 1e2, "price": -0.5}]}"#;

/// Gives whether any of the changed events made a run.
pub fn data(rng: &mut Random) -> bool {
    let mut journal = Vec::new();
    let (mut node, now) = take_over(&mut journal);
    let jobs = duely_spec::parse("events.yaml", JOBS.as_bytes()).expect("it is valid").jobs;
    let file = CheckedApply::new(v1::ApplyRequest { jobs, ..<_>::default() }).expect("it is valid");
    let me = MasterInfo { format: formats::NEWEST, ..MasterInfo::default() };
    let mut commands = vec![Command::MastersListed(vec![me]), Command::Apply(file)];
    for _ in 0..2 {
        let body = mutate::text(rng, DATA.into());
        let (name, data) = ("order".into(), String::from_utf8_lossy(&body).into());
        let event = Some(v1::Emission { name, data, id: String::new() });
        let (namespace, job, delivery) = (DEFAULT.into(), "all".into(), String::new());
        commands.push(Command::Emit(v1::EmitRequest { event, ..<_>::default() }));
        commands.push(Command::Webhook { namespace, job, delivery, body });
    }
    for (command, id) in commands.into_iter().zip(1..) {
        node.step(now, Input::Request { id: RequestId(id), actor: "fuzzer".into(), command });
        serve(&mut node, now, &mut journal);
    }
    let runs = node.state().find_runs(DEFAULT, &<_>::default(), RunId::MAX, 1, now.wall);
    go_on(&mut node, now, 700 * MILLI, &mut journal);
    !runs.is_empty()
}
