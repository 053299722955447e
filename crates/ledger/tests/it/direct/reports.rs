//! Reports and logs.

use super::transcript::check;

#[test]
fn a_newer_checkpoint_replaces_an_uncommitted_one() {
    let transcript = "
        > start 3; checkpoint 3 a; checkpoint 3 b
        < start 3
        < report 4: 3 checkpoint a
        < report 5: 3 checkpoint b
        > frozen 1000; closed; ended 3; checkpoint 3 c
        < open 2
        < beat 7 started=[3]
        > welcome
        < beat 8 started=[3]
        < report 5: 3 checkpoint b
        < report 6: 3 Succeeded
        < claim 9";
    check(1, 0, transcript);
}

#[test]
fn a_step_is_repeated_before_its_outcome_and_news_is_only_for_running_attempts() {
    let transcript = "
        > start 3; step 3 a; news 3 b
        < start 3
        < news 3 b
        < report 4: 3 step a
        > frozen 1000; closed; ended 3; step 3 c
        < open 2
        < beat 6 started=[3]
        > welcome; news 3 a
        < beat 7 started=[3]
        < report 4: 3 step a
        < report 5: 3 Succeeded
        < claim 8";
    check(1, 0, transcript);
}

#[test]
fn a_split_learns_once_that_its_chunk_is_committed() {
    let transcript = "
        > start 3; items 3
        < start 3
        < report 4: 3 items
        > committed 4; committed 4
        < items of 3 committed";
    check(1, 0, transcript);
}

#[test]
fn too_many_uncommitted_reports_stop_the_claims() {
    let transcript = "
        > start 3; ended 3 kib=65536; frozen 500
        < start 3
        < report 4: 3 Succeeded
        < beat 5 started=[3] too many of its results are unconfirmed
        > committed 4
        < claim 6";
    check(1, 0, transcript);
}

#[test]
fn logs_go_last_and_wait_for_the_connection() {
    let transcript = "
        > start 3; log 3 0 kib=200; log 3 1 kib=200; refuse 4
        < start 3
        < claim 5
        < log 3 0
        +1000 ack
        > taken stream=0
        > taken
        < log 3 1";
    check(2, 0, transcript);
}

#[test]
fn an_outcome_follows_its_log_which_goes_before_others() {
    let transcript = "
        > start 3; start 4; log 3 0 kib=200; log 3 1 kib=200; log 4 0 kib=100 last; ended 4
        < start 3
        < start 4
        < log 4 0 last
        < report 5: 4 Succeeded
        < claim 6";
    check(2, 0, transcript);
}

#[test]
fn a_log_holds_its_outcome_up_for_a_second_at_most() {
    let transcript = "
        > start 3; log 3 0 kib=200; log 3 1 kib=200 last; ended 3
        < start 3
        < log 3 0
        +999 ack
        +1 ack
        < report 6: 3 Succeeded
        < claim 7
        > taken
        < log 3 1 last";
    check(1, 0, transcript);
}

#[test]
fn without_a_stream_logs_are_bounded_and_their_loss_shows() {
    let transcript = "
        > start 3; frozen 1000; closed
        < start 3
        < open 2
        < beat 4 started=[3]
        > log 3 0 kib=256; log 3 1 kib=256; log 3 2 kib=1; log 3 3 kib=1 last; ended 3
        +2000 ack
        > welcome
        < beat 9 started=[3]
        < log 3 0
        > taken
        < log 3 1
        < log 3 4 last
        < report 10: 3 Succeeded, log cut
        < claim 11";
    check(1, 0, transcript);
}
