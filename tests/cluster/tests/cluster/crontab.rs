//! `duely import crontab` says what it guesses, and refuses what it cannot read.

use duely_harness::{Cluster, Output};

use crate::everyday::assert_has;

fn import(file: &str, text: &str) -> Output {
    let offline = Cluster::embedded();
    offline.write(file, format!("{text}\n"));
    offline.set_env("TZ", "Europe/Oslo");
    offline.duely(&["import", "crontab", file])
}

#[test]
fn a_first_word_that_may_be_a_user_gets_a_warning_and_a_plain_command_gets_none() {
    for command in ["stats test -x /opt/s/roll && /opt/s/roll", "www-data /usr/bin/php cron.php"] {
        let doubtful = import("roll.cron.d", &format!("15 4 * * * {command}"));
        let user = format!("`{}`", command.split(' ').next().unwrap());
        assert_has(&doubtful.stderr, &["roll.cron.d:1", &user, "user"]);
        doubtful.ok();
    }
    for command in ["cd /srv/app && ./tidy", "test -x /a && /a", "python3 /srv/a.py"] {
        let plain = import("roll.cron.d", &format!("15 4 * * * {command}"));
        assert!(plain.code == 0 && !plain.stderr.contains("user"), "{plain}");
    }
}

#[test]
fn a_job_is_named_after_its_program_and_its_file() {
    for file in ["a", "b"] {
        let line = format!("0 3 1 1 * root if true; then /opt/{file}/clean; fi");
        assert_has(&import(file, &line).ok(), &[&format!("name: {file}-clean")]);
    }
}

#[test]
fn a_flag_is_translated_and_a_sixth_time_is_refused() {
    let single = import("tab", "*/5 * * * * -s /usr/local/bin/poll").ok();
    assert_has(&single, &["shell: /usr/local/bin/poll"]);
    assert!(!single.contains("overlap: allow"), "{single}");
    assert_has(&import("tab", "0 0 3 * * 1-5 /a").fails(1), &["tab:1", "`1-5` is not a command"]);
    assert_has(&import("tab", "0 0 * * * -x /a").fails(1), &["tab:1", "`-x`"]);
}

#[test]
fn what_debians_cron_reads_otherwise_gets_a_warning() {
    for (text, words) in [
        (r"@daily /a 'x\\y'", "backslashes"),
        ("CRON_TZ=Asia/Tokyo\n@daily /a", "CRON_TZ"),
        ("30 1-3 * * * /a", "when clocks go back"),
    ] {
        let imported = import("tab", text);
        assert_has(&imported.stderr, &[words, "Debian"]);
        imported.ok();
    }
}
