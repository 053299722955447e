//! Events that start runs, and runs that collect events.

use duely_core::{Command, Reply, TopicRecords, topic_readers};
use duely_proto::time::SECOND;
use duely_proto::v1;
use duely_proto::v1::EventEffect::{Error, Filtered, Joined, Refused, Started};

use crate::rig::Rig;

fn triggered_by(trigger: &str) -> Rig {
    Rig::for_facts(&format!("{{name: j, run: {{handler: noop}}, trigger: {trigger}}}"), 4)
}

fn inputs_run(rig: &mut Rig) -> Vec<String> {
    rig.run_all(1).into_iter().map(|grant| grant.input).collect()
}

#[test]
fn a_condition_that_fails_on_one_event_stops_no_other() {
    let mut rig = triggered_by("{event: paid, if: event.total > 10}");
    let effects = [r#"{"total":11}"#, "{}", r#"{"total":1}"#, r#"{"total":12}"#]
        .map(|data| rig.emit("paid", data)[0]);
    assert_eq!(effects, [Started, Error, Filtered, Started]);
    assert_eq!(inputs_run(&mut rig), [r#"{"total":11}"#, r#"{"total":12}"#]);
}

#[test]
fn an_id_counts_once_across_a_failover_unless_only_a_quota_came_of_it() {
    let mut rig = triggered_by("{event: paid}");
    rig.set_quotas(v1::Namespace { max_pending_runs: 1, ..<_>::default() });
    assert!(!rig.emit_with_id("paid", "1", "a").duplicate);
    let refused = rig.emit_with_id("paid", "2", "b").event.unwrap();
    assert_eq!(refused.outcomes[0].effect(), Refused);
    rig.fail_over(SECOND);
    assert_eq!(inputs_run(&mut rig), ["1"]);
    assert!(rig.emit_with_id("paid", "1", "a").duplicate);
    assert!(!rig.emit_with_id("paid", "2", "b").duplicate);
    assert_eq!(inputs_run(&mut rig), ["2"]);
}

#[test]
fn events_that_never_stop_run_after_max_with_the_last_of_them() {
    let mut rig = triggered_by("{event: edit, debounce: {quiet: 3s, max: 9s}}");
    for number in 0..5 {
        assert_eq!(inputs_run(&mut rig), [""; 0]);
        let expected = if number == 0 { Started } else { Joined };
        assert_eq!(rig.emit("edit", &number.to_string()), [expected]);
        match number {
            2 => rig.fail_over(2 * SECOND),
            _ => rig.wait(2 * SECOND),
        }
    }
    assert_eq!(inputs_run(&mut rig), ["4"]);
    assert_eq!(rig.emit("edit", "5"), [Started]);
}

#[test]
fn each_key_has_its_own_batch_which_runs_when_it_is_full_or_has_waited() {
    let mut rig = triggered_by(
        "{event: hit, params: {k: 'event % 2 == 0 ? \"even\" : \"odd\"'},
          batch: {key: '{k}', size: 3, wait: 5s}}",
    );
    (1..=5).for_each(|number| drop(rig.emit("hit", &number.to_string())));
    rig.fail_over(SECOND);
    assert_eq!(inputs_run(&mut rig), ["[1,3,5]"]);
    let even = rig.runs("j").pop().unwrap().id;
    assert_eq!(rig.why(even), "collecting");
    rig.wait(4 * SECOND);
    assert_eq!(inputs_run(&mut rig), ["[2,4]"]);
}

#[test]
fn a_topics_records_run_once_however_often_they_are_read() {
    let mut rig = Rig::for_facts("{name: other, run: {handler: noop}}", 4);
    let kafka_topics = Some(v1::TopicList { names: vec!["orders".into()] });
    rig.set_quotas(v1::Namespace { kafka_topics, ..<_>::default() });
    rig.apply("{name: j, run: {handler: noop}, trigger: {kafka: {topic: orders}}}");
    let give = |rig: &mut Rig, values: &[&str]| {
        let reader = topic_readers(rig.stored()).remove(0);
        let records = TopicRecords {
            job: reader.job,
            topic: reader.topic,
            since_us: reader.since_us,
            partition: 3,
            restart: None,
            records: (0..).zip(values.iter().map(|value| value.as_bytes().to_vec())).collect(),
            times_ms: Vec::new(),
        };
        match rig.ask(Command::TakeRecords(records)) {
            Ok(Reply::RecordsTaken { next, obstacle: None }) => next,
            other => panic!("the records gave {other:?}"),
        }
    };
    assert_eq!(give(&mut rig, &["1", "not JSON"]), Some(2));
    rig.fail_over(SECOND);
    assert_eq!(give(&mut rig, &["1", "not JSON", "3"]), Some(3));
    assert_eq!(inputs_run(&mut rig), ["1", "3"]);
}
