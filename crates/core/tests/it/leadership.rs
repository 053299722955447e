//! Commits, barriers, claims and the loss of workers.

use duely_core::{Effect, Input, RefusalKind};
use duely_proto::fence::Pen;
use duely_proto::frame;
use duely_proto::store::Record;
use duely_proto::time::SECOND;
use duely_proto::wire::Ending;

use crate::rig::{MINUTE, Rig, node, outcome, submission};

const JOB: &str = "{name: j, run: {handler: noop}}";

#[test]
fn a_reply_waits_for_its_commit() {
    let mut rig = Rig::with(JOB);
    rig.stalled = Some(Vec::new());
    rig.request(submission("j", &[]));
    assert!(rig.reply().is_none());
    rig.stalled.take().unwrap().into_iter().for_each(|record| rig.append(record));
    rig.wait(1);
    assert!(rig.reply().unwrap().is_ok());
}

#[test]
fn after_a_write_of_unknown_fate_the_record_that_lands_late_is_inert() {
    let mut rig = Rig::with(JOB);
    let before = rig.node.position();
    rig.stalled = Some(Vec::new());
    rig.request(submission("j", &[]));
    let late = rig.stalled.take().unwrap();
    rig.send(Input::WriteFailed { barrier: before.barrier });
    assert_eq!(rig.reply().unwrap().unwrap_err().kind, RefusalKind::Unknown);
    assert_eq!(rig.epoch().unwrap(), before.epoch + 1);
    late.into_iter().for_each(|record| rig.append(record));
    assert_eq!(rig.pending(), 0);
    rig.fail_over(0);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn a_write_that_is_lost_in_silence_is_noticed_at_the_next() {
    let mut rig = Rig::with(JOB);
    let before = rig.node.position();
    rig.stalled = Some(Vec::new());
    for _ in 0..2 {
        rig.request(submission("j", &[]));
        rig.wait(SECOND);
    }
    let next = rig.stalled.take().unwrap().remove(1);
    rig.append(next);
    rig.wait(SECOND);
    assert_eq!(rig.epoch().unwrap(), before.epoch + 1);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn another_barrier_deposes_the_leader_which_gives_its_key_up() {
    let mut rig = Rig::with(JOB);
    rig.append(Pen::open(0, 2, 5, <_>::default()).1);
    rig.request(submission("j", &[]));
    assert_eq!(rig.reply().unwrap().unwrap_err().kind, RefusalKind::NotLeader);
    assert!(rig.effects.iter().any(|effect| matches!(effect, Effect::Resign)));
}

#[test]
fn a_master_whose_clock_is_far_from_the_brokers_refuses_to_lead() {
    let mut rig = Rig::new();
    (rig.node, rig.journal, rig.stalled) = (node(1), Vec::new(), Some(Vec::new()));
    rig.send(Input::Elected);
    let payload = rig.stalled.take().unwrap().remove(0);
    rig.send(Input::Journal { offset: 0, appended: Some(rig.wall() - 10 * MINUTE), payload });
    assert!(rig.epoch().is_none());
    assert!(rig.effects.iter().any(|effect| matches!(effect, Effect::Resign)));
}

#[test]
fn a_record_of_a_newer_format_is_fatal_and_never_passed() {
    let mut rig = Rig::with(JOB);
    let before = rig.node.position();
    rig.append(frame::encode_as(frame::FORMAT + 1, frame::JOURNAL, &Record::default()));
    rig.append(Pen::open(0, 2, 5, <_>::default()).1);
    rig.send(Input::Elected);
    assert_eq!((rig.node.position(), rig.epoch().is_none()), (before, true));
    assert!(
        rig.effects
            .iter()
            .any(|effect| matches!(effect, Effect::Fatal(text) if text.contains("upgrade")))
    );
}

#[test]
fn a_repeated_claim_gets_the_same_answer_from_any_leader() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 2);
    rig.submit("j", &[]);
    rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    rig.fail_over(SECOND);
    assert_eq!(rig.claim_as(1, grant.claim).as_ref(), Some(&grant));
    rig.end(&grant, Ending::Succeeded);
    assert_eq!(rig.claim_as(1, grant.claim), None);
}

#[test]
fn an_attempt_is_lost_only_when_etcd_says_so_too() {
    let mut rig = Rig::with(JOB);
    (1..=2).for_each(|worker| rig.join(worker, 1));
    let run = rig.submit("j", &[]);
    rig.claim(1).unwrap();
    rig.kill(1);
    rig.etcd_is_up = false;
    rig.wait(MINUTE);
    assert_eq!((rig.why(run), rig.claim(2)), ("silent_worker".into(), None));
    rig.etcd_is_up = true;
    rig.wait(8 * SECOND);
    assert_eq!(rig.claim(2), None);
    rig.wait(SECOND);
    assert_eq!(rig.claim(2).unwrap().number, 2);
}

#[test]
fn a_result_that_is_not_yet_read_keeps_its_attempt_from_being_lost() {
    let mut rig = Rig::with(JOB);
    (1..=2).for_each(|worker| rig.join(worker, 1));
    rig.submit("j", &[]);
    let grant = rig.claim(1).unwrap();
    let unread = rig.publish(&grant, outcome(Ending::Succeeded));
    rig.kill(1);
    rig.wait(MINUTE);
    assert_eq!(rig.claim(2), None);
    rig.send(unread);
    assert_eq!(rig.transcript(), ["12:00:00 succeeded"]);
}

#[test]
fn the_death_of_the_last_allowed_attempts_worker_ends_the_run() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, retry: {lost: 0}}");
    rig.join(1, 1);
    rig.submit("j", &[]);
    rig.claim(1).unwrap();
    rig.kill(1);
    rig.wait(10 * SECOND);
    assert_eq!(rig.transcript(), ["12:00:00 failed"]);
}

#[test]
fn a_report_with_the_wrong_secret_changes_nothing() {
    let mut rig = Rig::with(JOB);
    rig.join(1, 1);
    let run = rig.submit("j", &[]);
    let mut grant = rig.claim(1).unwrap();
    grant.attempt.as_mut().unwrap().secret[0] ^= 1;
    rig.end(&grant, Ending::Succeeded);
    assert_eq!(rig.why(run), "running");
}
