//! Locks whose etcd keys are taken before their grants.

use crate::transcript::check;

/// What follows the leader's word that claim 1 is to have a lock.
fn after_notice(rest: &str) {
    check(1, 0, &format!("> offer 1\n< claim 1\n> ahead 1\n< lock 1\n{rest}"));
}

#[test]
fn the_key_starts_nothing_and_the_grant_then_needs_no_call_to_etcd() {
    after_notice("> locked 1\n> grant 1 lock\n< start 1\n> ended 1\n< unlock 1");
}

#[test]
fn a_grant_waits_for_a_key_that_is_on_its_way() {
    after_notice("> grant 1 lock\n> locked 1\n< start 1");
}

#[test]
fn a_refusal_releases_the_key_once_etcd_has_answered() {
    after_notice("> locked 1\n> refuse 1\n< unlock 1");
    after_notice("> refuse 1\n> locked 1\n< unlock 1");
}

#[test]
fn a_key_that_is_busy_sends_the_grant_back() {
    after_notice("> busy 1\n< unlock 1\n> grant 1 lock\n< report 1 LockBusy");
}

#[test]
fn a_key_does_not_outlast_its_lease_or_the_link() {
    let lease = "> lease-gone; lease";
    after_notice(&format!(
        "> locked 1\n{lease}\n< unlock 1\n> grant 1 lock\n< report 1 HandedBack"
    ));
    after_notice(&format!(
        "{lease}\n> grant 1 lock\n< report 1 HandedBack\n> locked 1\n< unlock 1"
    ));
    after_notice("> locked 1\n> unlinked\n< unlock 1");
}

#[test]
fn a_grant_that_is_declined_releases_the_key() {
    after_notice("> locked 1; kill 1\n> grant 1 lock\n< unlock 1\n< report 1 Killed");
}

#[test]
fn no_key_is_taken_for_a_claim_that_has_its_answer_or_without_a_lease() {
    check(1, 0, "> offer 1\n< claim 1\n> refuse 1; ahead 1");
    check(1, 0, "> offer 1\n< claim 1\n> lease-gone; ahead 1");
}
