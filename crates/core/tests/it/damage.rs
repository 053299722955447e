//! Journals with damaged or missing records, and input topics that were made anew.

use duely_core::{Config, Effect, Input, InputTopic, Node};
use duely_proto::fence::{Fence, Pen};
use duely_proto::time::SECOND;

use crate::rig::{Rig, node, submission};

/// A leader that has committed this many runs, each in its own record. Gives their offsets.
fn with_runs(count: usize) -> (Rig, Vec<usize>) {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}");
    let mut submit = |_| {
        rig.submit("j", &[]);
        rig.journal.len() - 1
    };
    let offsets = (0..count).map(&mut submit).collect();
    (rig, offsets)
}

fn damage(record: &mut [u8]) {
    *record.last_mut().unwrap() ^= 1;
}

/// Replaces the master with one that reads the whole journal and stands for election.
fn restart(rig: &mut Rig, fresh: Node) {
    rig.effects.clear();
    rig.replace_master(fresh);
    rig.send(Input::Elected);
}

fn assert_refuses(rig: &mut Rig, offset: usize) {
    let length = rig.journal.len();
    restart(rig, node(7));
    assert_eq!(rig.node.hole().map(|hole| hole.offset), Some(offset as i64));
    assert!(rig.epoch().is_none() && rig.node.snapshot().is_none());
    assert!(rig.effects.iter().any(|effect| matches!(effect, Effect::Resign)));
    assert_eq!(rig.journal.len(), length);
}

fn runs_of_leader(rig: &Rig) -> u64 {
    assert!(rig.epoch().is_some());
    rig.pending()
}

#[test]
fn no_master_leads_past_a_damaged_record_wherever_it_lies() {
    let (mut rig, _) = with_runs(3);
    rig.fail_over(0);
    rig.submit("j", &[]);
    let sound = rig.journal.clone();
    for offset in 0..sound.len() {
        rig.journal = sound.clone();
        damage(&mut rig.journal[offset]);
        assert_refuses(&mut rig, offset);
    }
}

#[test]
fn each_damaged_record_is_skipped_only_when_the_operator_names_it() {
    let (mut rig, offsets) = with_runs(5);
    let lost = [offsets[1], offsets[3]];
    lost.iter().for_each(|offset| damage(&mut rig.journal[*offset]));
    let skipping = |lost: &[usize]| {
        let skip_holes = lost.iter().map(|offset| *offset as i64).collect();
        Node::new(Config { skip_holes, ..Config::default() }, [7; 32], None)
    };
    restart(&mut rig, skipping(&lost[..1]));
    assert_eq!(rig.node.hole().unwrap().offset, lost[1] as i64);
    restart(&mut rig, skipping(&lost));
    assert_eq!(runs_of_leader(&rig), 3);
    assert_eq!(rig.submit("j", &[]).0, 6);
}

#[test]
fn a_snapshot_from_after_the_damage_closes_the_hole() {
    let (mut rig, offsets) = with_runs(3);
    rig.wait(2 * SECOND);
    let snapshot = rig.node.snapshot().unwrap();
    damage(&mut rig.journal[offsets[1]]);
    assert_refuses(&mut rig, offsets[1]);
    rig.send(Input::Restore(Box::new(snapshot)));
    let restored = std::mem::replace(&mut rig.node, node(8));
    restart(&mut rig, restored);
    assert_eq!(runs_of_leader(&rig), 3);
}

#[test]
fn a_leader_whose_write_is_damaged_on_its_way_goes_on_and_so_do_later_masters() {
    let (mut rig, _) = with_runs(1);
    rig.stalled = Some(Vec::new());
    rig.request(submission("j", &[]));
    let mut written = rig.stalled.take().unwrap().remove(0);
    damage(&mut written);
    rig.append(written);
    rig.wait(SECOND);
    assert!(rig.reply().unwrap().is_err());
    assert_eq!(runs_of_leader(&rig), 1);
    restart(&mut rig, node(7));
    assert_eq!(runs_of_leader(&rig), 1);
}

#[test]
fn an_idle_leader_shows_that_what_looks_like_its_next_record_is_junk() {
    let (mut rig, _) = with_runs(1);
    let epoch = rig.node.position().epoch;
    rig.append(b"DUEJ and then nothing of use".to_vec());
    rig.wait(SECOND);
    assert_eq!(rig.epoch().unwrap(), epoch);
    restart(&mut rig, node(7));
    assert_eq!(runs_of_leader(&rig), 1);
}

#[test]
fn a_leader_stops_when_the_barrier_that_deposed_it_is_damaged() {
    let (mut rig, _) = with_runs(1);
    let (mut rival, mut barrier) =
        Pen::after(0, &Fence::at(rig.node.position()), 5, <_>::default());
    damage(&mut barrier);
    rig.append(barrier);
    rig.append(rival.write(b"").remove(0));
    rig.wait(SECOND);
    assert!(rig.epoch().is_none() && rig.node.hole().is_some());
}

#[test]
fn no_barrier_is_written_to_a_journal_that_is_shorter_than_what_was_read() {
    let (mut rig, _) = with_runs(1);
    rig.journal.clear();
    rig.send(Input::WriteFailed { barrier: rig.node.position().barrier });
    assert!(rig.epoch().is_none() && rig.journal.is_empty());
}

#[test]
fn an_input_topic_that_was_made_anew_is_read_from_its_start_by_any_leader() {
    let (mut rig, _) = with_runs(0);
    rig.send(Input::Submit { offset: 7, payload: Vec::new() });
    rig.send(Input::Results { offset: 7, payload: Vec::new() });
    rig.wait(SECOND);
    for topic in [InputTopic::Results, InputTopic::Submit] {
        rig.send(Input::Rewind { topic, offset: 0 });
    }
    rig.send(Input::Results { offset: 0, payload: Vec::new() });
    rig.wait(SECOND);
    rig.fail_over(0);
    assert_eq!(rig.input_offsets(), (1, 0));
}
