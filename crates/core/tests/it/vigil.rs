//! When a standby takes the key from its holder, and above all when it does not.

use duely_core::{Contact, Duty, Lapse, Sight, Testimony, Verdict, Vigil};
use duely_proto::formats::NEWEST;
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::MasterInfo;

/// A standby and all around it. By default the leader is dead, and Kafka and etcd are well.
struct Scene {
    vigil: Vigil,
    sight: Sight,
    began: i64,
    unread: i64,
    writes_every: Option<i64>,
    renews_lease: bool,
    meets_challenges: bool,
    kafka_answers: bool,
    etcd_answers: bool,
    /// How long a check takes.
    latency: i64,
    calls: u32,
}

impl Scene {
    fn of(lapse: Option<Lapse>) -> Scene {
        let (now, contact) = (60 * SECOND, Contact { answers: 1, lapse });
        Scene {
            vigil: Vigil::over(&MasterInfo { format: NEWEST, ..MasterInfo::default() }),
            sight: Sight { now, contact, position: 7, moved: 0 },
            began: now,
            unread: 0,
            writes_every: None,
            renews_lease: false,
            meets_challenges: false,
            kafka_answers: true,
            etcd_answers: true,
            latency: MILLI,
            calls: 0,
        }
    }

    fn of_first_release(lapse: Option<Lapse>) -> Scene {
        Scene { vigil: Vigil::over(&MasterInfo::default()), ..Scene::of(lapse) }
    }

    fn pass(&mut self, span: i64) {
        self.sight.now += span;
        if self.writes_every.is_some_and(|every| self.sight.now - self.sight.moved >= every) {
            (self.sight.position, self.sight.moved) = (self.sight.position + 1, self.sight.now);
        }
    }

    /// The verdict within this span, with the milliseconds since the scene began.
    fn watch(&mut self, span: i64) -> Option<(Verdict, i64)> {
        let end = self.sight.now + span;
        while self.sight.now < end {
            match self.vigil.look(self.sight) {
                Duty::Rest => self.pass(span),
                Duty::Wait(wait) => self.pass(wait),
                Duty::Challenge => {
                    self.calls += 1;
                    self.pass(MILLI);
                    self.vigil.challenged(self.sight.now, !self.etcd_answers);
                    if self.meets_challenges {
                        self.vigil.key_rewritten();
                    }
                }
                Duty::Check => {
                    self.calls += 1;
                    let testimony =
                        (self.kafka_answers && self.etcd_answers).then_some(Testimony {
                            journal_end: self.sight.position + self.unread,
                            lease_is_overdue: !self.renews_lease,
                        });
                    self.pass(self.latency);
                    if let Some(verdict) = self.vigil.judge(self.sight, testimony) {
                        return Some((verdict, (self.sight.now - self.began) / MILLI));
                    }
                }
            }
        }
        None
    }

    fn verdict(mut self) -> Option<(Verdict, i64)> {
        self.watch(60 * SECOND)
    }
}

const LAPSES: [Option<Lapse>; 3] =
    [Some(Lapse::Unanswered), Some(Lapse::Refused), Some(Lapse::Replaced)];

#[test]
fn a_killed_leader_is_gone_while_its_lease_still_looks_fresh() {
    for lapse in [Lapse::Refused, Lapse::Replaced] {
        let scene = Scene { renews_lease: true, ..Scene::of(Some(lapse)) };
        assert_eq!(scene.verdict(), Some((Verdict::Gone, 102)));
    }
}

#[test]
fn a_frozen_leader_is_silent() {
    assert_eq!(Scene::of(Some(Lapse::Unanswered)).verdict(), Some((Verdict::Silent, 751)));
}

#[test]
fn an_idle_leader_that_answers_costs_no_call() {
    for mut scene in [Scene::of(None), Scene::of_first_release(None)] {
        assert_eq!((scene.watch(60 * SECOND), scene.calls), (None, 0));
    }
}

#[test]
fn an_idle_leader_of_the_first_release_is_judged_only_by_its_lease() {
    for lapse in LAPSES {
        assert_eq!(Scene { renews_lease: true, ..Scene::of_first_release(lapse) }.verdict(), None);
        assert_eq!(Scene::of_first_release(lapse).verdict(), Some((Verdict::Silent, 751)));
    }
}

#[test]
fn an_outage_of_kafka_or_etcd_does_not_count() {
    for lapse in LAPSES {
        assert_eq!(Scene { kafka_answers: false, ..Scene::of(lapse) }.verdict(), None);
        assert_eq!(Scene { etcd_answers: false, ..Scene::of(lapse) }.verdict(), None);
    }
}

#[test]
fn a_standby_that_is_cut_off_leaves_an_idle_leader_alone_and_asks_seldom() {
    for lapse in LAPSES {
        let mut scene = Scene { renews_lease: true, meets_challenges: true, ..Scene::of(lapse) };
        assert_eq!(scene.watch(60 * SECOND), None);
        assert!(scene.calls <= 5 * 60, "{}", scene.calls);
    }
}

#[test]
fn a_leader_that_met_a_challenge_is_challenged_again_only_after_an_answer() {
    let mut scene = Scene::of(Some(Lapse::Refused));
    (scene.renews_lease, scene.meets_challenges) = (true, true);
    assert_eq!(scene.watch(SECOND), None);
    scene.meets_challenges = false;
    assert_eq!(scene.watch(60 * SECOND), None);
    scene.sight.contact.answers += 1;
    assert!(matches!(scene.watch(SECOND), Some((Verdict::Gone, _))));
}

#[test]
fn a_leader_that_is_too_busy_for_all_but_the_journal_stays() {
    for (lapse, every) in [(Lapse::Unanswered, 600 * MILLI), (Lapse::Refused, 20 * MILLI)] {
        assert_eq!(Scene { writes_every: Some(every), ..Scene::of(Some(lapse)) }.verdict(), None);
    }
}

#[test]
fn each_late_answer_begins_the_count_anew() {
    let mut scene = Scene::of(Some(Lapse::Unanswered));
    for _ in 0..100 {
        assert_eq!(scene.watch(700 * MILLI), None);
        scene.sight.contact.answers += 1;
    }
}

#[test]
fn a_standby_that_is_behind_does_not_take_the_journal_for_silent() {
    for lapse in LAPSES {
        assert_eq!(Scene { unread: 1, ..Scene::of(lapse) }.verdict(), None);
    }
}

#[test]
fn a_standby_that_was_stalled_begins_the_count_anew() {
    let mut scene = Scene::of(Some(Lapse::Unanswered));
    assert_eq!(scene.watch(700 * MILLI), None);
    scene.pass(5 * SECOND);
    assert_eq!(scene.verdict(), Some((Verdict::Silent, 5_700 + 751)));

    // A stall during a check makes its answers stale.
    assert_eq!(Scene { latency: SECOND, ..Scene::of(Some(Lapse::Unanswered)) }.verdict(), None);
}

#[test]
fn an_answer_or_a_record_during_the_check_undoes_it() {
    let changes: [fn(&mut Sight); 2] = [|it| it.contact.answers += 1, |it| it.moved = it.now];
    for (lapse, change) in LAPSES.into_iter().flat_map(|it| changes.map(|change| (it, change))) {
        let mut scene = Scene::of(lapse);
        while scene.vigil.look(scene.sight) != Duty::Check {
            assert_eq!(scene.watch(1), None);
        }
        change(&mut scene.sight);
        let testimony = Testimony { journal_end: scene.sight.position, lease_is_overdue: true };
        assert_eq!(scene.vigil.judge(scene.sight, Some(testimony)), None);
    }
}

#[test]
fn an_address_that_has_never_answered_says_nothing() {
    for lapse in [Lapse::Unanswered, Lapse::Refused] {
        let mut scene = Scene::of(Some(lapse));
        scene.sight.contact.answers = 0;
        assert_eq!(scene.verdict(), None);
    }
}
