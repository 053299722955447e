//! Inputs and results that are too large for the link.

use duely_harness::http::{Response, Server};
use duely_proto::limits;
use duely_proto::v1::{Http, action};
use duely_proto::wire::{Ending, Grant};
use serde_json::value::RawValue;

use crate::leader::Leader;
use crate::rig::{Rig, grant, handler, shell};

const COPY: &str = "cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE";

fn rig() -> Rig {
    Rig::with(|_| {}, |worker| worker.handler("echo", |_, it: Box<RawValue>| async { Ok(it) }))
}

fn post(server: &Server) -> Grant {
    grant(action::Kind::Http(Http { url: server.url("/"), ..Http::default() }))
}

/// Runs this with an input that it must read, and returns the result that it has stored.
fn through(rig: &Rig, input: &str, grant: Grant) -> String {
    rig.leader.script().values.insert("input".into(), input.into());
    let outcome = rig.run(Grant { input_reference: "input".into(), ..grant });
    assert_eq!((outcome.ending(), &*outcome.result), (Ending::Succeeded, ""), "{}", outcome.error);
    let stored = rig.leader.script().values[&outcome.result_reference].clone();
    String::from_utf8(stored).unwrap()
}

#[test]
fn every_kind_of_job_takes_and_gives_8_mib() {
    // Three bytes a character, so that pieces end within one.
    let value = format!("\"{}\"", "日".repeat(limits::BODY / 3));
    assert_eq!(value.len(), limits::BODY);
    let server =
        Server::start(|_, request| Response::new(200, &request.json()["input"].to_string()));
    let rig = rig();
    for grant in [handler("echo"), shell(COPY), post(&server)] {
        let kind = grant.action.as_ref().unwrap().capability();
        assert!(through(&rig, &value, grant) == value, "{kind}");
    }
}

#[test]
fn a_large_result_has_its_secrets_masked() {
    let padding = "x".repeat(limits::VALUE);
    let grant = Grant { secrets: vec!["PIN".into()], ..handler("echo") };
    let stored = through(&rig(), &format!("\"open sesame {padding}\""), grant);
    assert!(stored == format!("\"*** {padding}\""));
}

#[test]
fn under_an_older_leader_the_older_limit_holds() {
    let (mut rig, old) = (rig(), Leader::default());
    old.script().is_old = true;
    rig.elect(old);
    let value = "1".repeat(limits::VALUE + 1);
    let outcome = rig.run(Grant { input: value.clone(), ..shell(COPY) });
    assert!(outcome.no_retry && outcome.error.contains("64 KiB, which holds until the masters"));

    let server = Server::scripted([Response::new(200, &value)]);
    let run = rig.start(post(&server));
    assert_eq!(rig.outcome(run).ending(), Ending::Succeeded);
    assert!(rig.log(run).contains("no result is kept, because the result is over the limit"));
}
