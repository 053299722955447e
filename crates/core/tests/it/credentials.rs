//! Tokens that expire and rotate, and people's sessions.

use duely_core::{AccessChange, Command, Credential, Refusal, Reply, credential, expiring};
use duely_proto::time::{Micros, SECOND, duration};
use duely_proto::v1;

use crate::rig::*;

const HOUR: i64 = 3600 * SECOND;

fn create(rig: &mut Rig, byte: u8, lifetime: Option<i64>) -> Result<Reply, Refusal> {
    let (role, lifetime) = (v1::Role::Worker.into(), lifetime.map(duration));
    let token = v1::Token { name: "pool".into(), role, lifetime, ..<_>::default() };
    rig.ask(Command::CreateToken { token, hash: [byte; 32] })
}

fn change(rig: &mut Rig, change: AccessChange) {
    rig.list_masters(&[]);
    rig.ask(Command::Access(change)).unwrap();
}

fn rotate(rig: &mut Rig, byte: u8, overlap: i64) {
    let (name, overlap) = ("pool".into(), Some(duration(overlap)));
    let request = v1::RotateTokenRequest { name, overlap, lifetime: None };
    change(rig, AccessChange::Rotate { request, hash: [byte; 32] });
}

fn revoke(rig: &mut Rig) {
    rig.ask(Command::RevokeToken(v1::RevokeTokenRequest { name: "pool".into() })).unwrap();
}

/// What a secret will be worth so much later.
fn worth(rig: &Rig, byte: u8, later: i64) -> String {
    match credential(rig.stored().directory(), &[byte; 32], rig.wall() + later) {
        None => "unknown".into(),
        Some(Credential::Ended(reason)) => reason,
        Some(_) => "valid".into(),
    }
}

fn warnings(rig: &Rig, later: i64) -> String {
    let findings = expiring(rig.stored().directory(), "default", rig.wall() + later);
    findings.into_iter().map(|finding| finding.sentence).collect()
}

#[test]
fn an_old_secret_lasts_for_its_overlap_and_never_longer_than_it_would_have() {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    create(&mut rig, 1, Some(10 * HOUR)).unwrap();
    assert_has(&worth(&rig, 1, 10 * HOUR), &["token \"pool\" expired at 2"]);
    rig.step_clock(9 * HOUR);
    rotate(&mut rig, 2, 5 * HOUR);
    rotate(&mut rig, 3, 2 * HOUR);
    rig.fail_over(SECOND);
    for (byte, end, words) in [(1, 1, "was rotated"), (2, 2, "was rotated"), (3, 10, "expired")] {
        assert_eq!(worth(&rig, byte, end * HOUR - 60 * SECOND), "valid", "{byte}");
        assert_has(&worth(&rig, byte, end * HOUR), &[words]);
    }

    // A new token of the same name revives nothing.
    revoke(&mut rig);
    create(&mut rig, 4, None).unwrap();
    (1..=3).for_each(|byte| assert_has(&worth(&rig, byte, 0), &["was revoked at"]));
    rig.step_clock(91 * 24 * HOUR);
    rotate(&mut rig, 5, 0);
    assert_eq!(worth(&rig, 3, 0), "unknown");
    assert_has(&worth(&rig, 4, 0), &["was rotated"]);
}

#[test]
fn a_journal_in_the_first_format_gets_nothing_new() {
    let mut rig = Rig::new();
    rig.list_masters(&[("old", 1)]);
    let refusal = create(&mut rig, 1, Some(HOUR)).unwrap_err();
    assert_has(&refusal.message, &["lifetime", "old must be upgraded first"]);
    create(&mut rig, 1, None).unwrap();
    change(&mut rig, AccessChange::Used { hash: [1; 32] });
    assert_eq!(rig.tokens()[0].last_used, None);
    revoke(&mut rig);
    assert_eq!((rig.format(), rig.stored().directory().secrets().count()), (1, 0));
}

#[test]
fn a_use_is_written_coarsely_and_brings_a_warning_near_the_end() {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    assert_has(&create(&mut rig, 1, Some(0)).unwrap_err().message, &["lifetime: "]);
    create(&mut rig, 1, Some(8 * HOUR)).unwrap();
    assert_eq!(warnings(&rig, 7 * HOUR), "");
    let mut used_after = |span| {
        rig.step_clock(span);
        change(&mut rig, AccessChange::Used { hash: [1; 32] });
        rig.fail_over(SECOND);
        rig.tokens()[0].last_used.micros()
    };
    let first = used_after(0);
    assert_eq!(used_after(60 * SECOND), first);
    assert!(first > 0 && used_after(600 * SECOND) > first);
    assert_eq!(warnings(&rig, 5 * HOUR), "");
    assert_has(&warnings(&rig, 7 * HOUR), &["Token pool is in use, and expires at"]);

    rotate(&mut rig, 2, HOUR);
    rig.step_clock(HOUR * 4 / 5);
    assert_eq!(warnings(&rig, 0), "");
    change(&mut rig, AccessChange::Used { hash: [1; 32] });
    assert_has(&warnings(&rig, 0), &["The old secret of token pool was used lately"]);
}

#[test]
fn a_session_ends_at_its_time_or_alone_at_sign_out_and_one_person_has_only_so_many() {
    let mut rig = Rig::new();
    for byte in 0..=100 {
        let (groups, hash) = (vec!["ops".into()], [byte; 32]);
        change(&mut rig, AccessChange::SignIn { groups, lifetime_us: HOUR, hash });
    }
    change(&mut rig, AccessChange::SignOut { hash: [1; 32] });
    rig.fail_over(SECOND);
    assert_eq!([0, 2].map(|byte| worth(&rig, byte, 0)), ["unknown", "valid"]);
    assert_has(&worth(&rig, 1, 0), &["was ended at"]);
    assert_has(&worth(&rig, 2, HOUR), &["expired at"]);
}

#[test]
fn whoever_rotates_a_token_is_listed_as_its_creator() {
    let mut rig = Rig::new();
    create(&mut rig, 1, None).unwrap();
    rig.actor = "ann";
    rotate(&mut rig, 2, HOUR);
    assert_eq!(rig.stored().directory().tokens()[0].creator, "ann");
}
