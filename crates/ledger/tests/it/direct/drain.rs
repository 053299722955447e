//! The drain.

use super::transcript::check;

#[test]
fn an_idle_worker_says_goodbye_and_starts_nothing_after_it() {
    let transcript = "
        > told-to-drain
        < draining
        < beat 4 open=[3] draining
        < goodbye
        > start 3
        > closed
        < drained
        +5000";
    check(1, 0, transcript);
}

#[test]
fn it_waits_a_second_for_the_stream_to_end() {
    let transcript = "
        > drain
        < draining
        < beat 4 open=[3] draining
        < goodbye
        +999
        +1
        < drained";
    check(1, 0, transcript);
}

#[test]
fn what_does_not_finish_in_time_is_interrupted() {
    let transcript = "
        > start 3; start 4; drain
        < start 3
        < start 4
        < draining
        < beat 6 open=[5] started=[3, 4] draining
        > start 5; ended 3; drain
        < report 7: 5 HandedBack
        < report 8: 3 Succeeded
        +1999 ack
        +1 ack
        < stop 4 Interrupted
        > ended 4 Interrupted; committed 7; committed 8
        < report 13: 4 Interrupted
        > committed 13
        < goodbye";
    check(3, 0, transcript);
}

#[test]
fn it_gives_up_on_reports_after_ten_seconds() {
    let transcript = "
        > start 3; drain; ended 3
        < start 3
        < draining
        < report 4: 3 Succeeded
        < beat 5 started=[3] draining
        +9999 ack
        +1 ack
        < drained, 1 uncommitted";
    check(1, 0, transcript);
}
