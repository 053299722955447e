//! Which run meets a need, and what `why` says while none has.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use crate::everyday::{assert_has, duely, json, master_only, piped, text, wait_runs};
use crate::work::Work;

/// What `why` says once history has been asked, and has no matching run.
const NONE_SO_FAR: &str = "There has been none so far";

/// A schedule that has ended, so that its job has only the runs that a test asks for.
pub fn ended(cron: &str, zone: &str) -> String {
    format!("schedule: {{cron: '{cron}', timezone: {zone}, end: 2025-12-20}}")
}

/// The id of the one run that a backfill of this day creates.
#[track_caller]
pub fn backfill(cluster: &Cluster, job: &str, day: &str) -> String {
    let answer = json(cluster, &format!("job backfill {job} --days {day}"));
    assert_eq!(answer["count"], 1);
    text(&answer["runs"][0]).to_owned()
}

/// Waits until the run waits for its needs, and `why` has these words.
#[track_caller]
pub fn wait_needs(cluster: &Cluster, subject: &str, words: &str) -> Value {
    eventually(&format!("why {subject} to say {words:?}"), PATIENCE, || {
        let why = cluster.try_json(&["why", subject])?;
        let is_said = why["cause"] == "needs" && text(&why["sentence"]).contains(words);
        if is_said { Ok(why) } else { Err(why.to_string()) }
    })
}

#[test]
fn mondays_upstream_meets_mondays_need_whenever_it_is_run_again() {
    let cluster = Cluster::new().staffed(2, 1, 4);
    let (early, late) = (ended("0 1 * * *", "UTC"), ended("0 6 * * *", "UTC"));
    cluster.jobs(&format!(
        "
- {{name: load, {early}, run: {{shell: test -e mended}}}}
- {{name: report, {late}, needs: [load], run: {{handler: noop}}}}
"
    ));
    let load = backfill(&cluster, "load", "2025-12-01");
    cluster.wait_state(&load, "failed");
    let [monday, wednesday] =
        ["01", "03"].map(|day| backfill(&cluster, "report", &format!("2025-12-{day}")));
    let today = cluster.run("report", &[]);
    cluster.fail_over();
    let why = wait_needs(&cluster, &monday, &format!("Run {load} of job load ended as failed"));
    assert_has(text(&why["advice"]), &[&format!("duely retry {load}")]);

    cluster.release("mended");
    duely(&cluster, &format!("retry {load} --wait")).ok();
    assert_eq!(cluster.wait_state(&monday, "succeeded")["upstream"], json!([load]));
    assert_has(&duely(&cluster, &format!("show {monday}")).ok(), &["Upstream"]);
    for run in [&wednesday, &today] {
        wait_needs(&cluster, run, NONE_SO_FAR);
    }
}

#[test]
fn the_same_day_is_the_downstream_jobs_day() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    let west = ended("0 17 * * *", "America/Los_Angeles");
    let east = ended("0 23 * * *", "Asia/Tokyo");
    cluster.jobs(&format!(
        "
- {{name: west, {west}, run: {{handler: noop}}}}
- {{name: east, {east}, needs: [{{job: west, same: day}}], run: {{handler: noop}}}}
"
    ));
    // Monday at 17:00 in Los Angeles is Tuesday at 10:00 in Tokyo.
    let upstream = backfill(&cluster, "west", "2025-12-01");
    cluster.wait_state(&upstream, "succeeded");
    let monday = backfill(&cluster, "east", "2025-12-01");
    let tuesday = backfill(&cluster, "east", "2025-12-02");
    assert_eq!(cluster.wait_state(&tuesday, "succeeded")["upstream"], json!([upstream]));
    wait_needs(&cluster, &monday, NONE_SO_FAR);
}

#[test]
fn a_need_matches_by_instant_by_hour_or_by_a_parameter() {
    let cluster = Cluster::new().staffed(1, 1, 4);
    cluster.jobs(
        r#"
- {name: up, run: {handler: noop}}
- {name: instant, needs: [{job: up, same: instant}], run: {handler: noop}}
- {name: hour, needs: [{job: up, same: hour}], run: {handler: noop}}
- {name: order, required_params: [id], needs: [{job: up, same: "{id}"}], run: {handler: noop}}
"#,
    );
    let at = |job: &str, time: &str| cluster.run(job, &["--at", &format!("2025-12-01T{time}Z")]);
    let of = |id: &str| cluster.run("order", &["-p", id]);
    let met = [at("instant", "10:15:00"), at("hour", "10:59:59"), of("id=7")];
    let unmet = [at("instant", "10:15:01"), at("hour", "11:00:00"), of("id=70")];
    met.iter().for_each(|run| drop(wait_needs(&cluster, run, NONE_SO_FAR)));

    let upstream = cluster.run("up", &["--at", "2025-12-01T10:15:00Z", "-p", "id=7"]);
    for run in &met {
        assert_eq!(cluster.wait_state(run, "succeeded")["upstream"], json!([upstream]));
    }
    unmet.iter().for_each(|run| drop(wait_needs(&cluster, run, NONE_SO_FAR)));
    // These find the success in history.
    for run in [at("instant", "10:15:00"), at("hour", "10:00:00"), of("id=7")] {
        assert_eq!(cluster.wait_state(&run, "succeeded")["upstream"], json!([upstream]));
    }
}

#[test]
fn a_run_says_that_its_upstream_was_skipped_or_missed_and_ends_at_needs_timeout() {
    let cluster = master_only();
    cluster.jobs(
        "
- {name: busy, schedule: {every: 1s}, run: {handler: noop}}
- {name: stale, expires: 100ms, run: {handler: noop}}
- {name: after-busy, needs: [{job: busy, same: instant}], run: {handler: noop}}
- {name: after-stale, needs: [{job: stale, same: instant}], run: {handler: noop}}
- {name: hasty, needs: [{job: busy, same: instant}], needs_timeout: 1s, run: {handler: noop}}
",
    );
    // With no worker, the first run of `busy` never ends, and that of `stale` never starts.
    let skipped = wait_runs(&cluster, "--job busy --state skipped", 1).remove(0);
    duely(&cluster, "job pause busy").ok();
    let missed = cluster.wait_state(&cluster.run("stale", &[]), "missed");
    for (job, upstream) in [("after-busy", &skipped), ("after-stale", &missed)] {
        let run = cluster.run(job, &["--at", text(&upstream["due"])]);
        let [id, job, state] = ["id", "job", "state"].map(|field| text(&upstream[field]));
        wait_needs(&cluster, &run, &format!("Run {id} of job {job} ended as {state}"));
    }
    let hasty = cluster.run("hasty", &["--at", text(&skipped["due"])]);
    let ended = cluster.wait_state(&hasty, "missed");
    assert_has(text(&ended["reason"]), &["its needs were not met within 1s", "job busy"]);
}

#[test]
fn why_follows_a_chain_of_needs_to_its_first_cause() {
    let cluster = master_only();
    cluster.jobs(
        "
- {name: extract, queue: warehouse, run: {handler: noop}}
- {name: transform, needs: [extract], run: {handler: noop}}
- {name: report, needs: [transform], run: {handler: noop}}
",
    );
    let on_the_day = |job: &str| cluster.run(job, &["--at", "2025-12-01T06:00:00Z"]);
    let [report, transform] = ["report", "transform"].map(on_the_day);
    let why = wait_needs(&cluster, &report, &format!("Run {transform} of job transform waits"));
    assert_has(text(&why["sentence"]), &["a run of job extract"]);

    let extract = on_the_day("extract");
    let first_cause = cluster.wait_why(&extract, "no_worker");
    let why = wait_needs(&cluster, "report", &format!("Run {extract} of job extract: "));
    assert_has(text(&why["sentence"]), &[&transform, "warehouse"]);
    assert_eq!(why["advice"], first_cause["advice"]);
}

#[test]
fn a_cycle_is_refused_in_one_file_and_across_two() {
    let cluster = master_only();
    let job =
        |name: &str, more: &str| format!("- {{name: {name}, run: {{handler: noop}}, {more}}}\n");
    let refusal = |file: String| piped(&cluster, "apply -f -", file).fails(1);
    assert_has(&refusal(job("a", "needs: [b]") + &job("b", "needs: [a]")), &["cycle"]);
    assert_has(&refusal(job("a", "needs: [absent]")), &["needs", "absent"]);
    assert_eq!(json(&cluster, "job list"), json!([]));

    cluster.apply(&(job("a", "") + &job("b", "needs: [a]") + &job("c", "trigger: {job: b}")));
    let circle = "a, which comes after c, which comes after b, which comes after a";
    assert_has(&refusal(job("a", "needs: [c]")), &["cycle", circle]);
    assert_eq!(json(&cluster, "job get a")["version"], 1);
    assert_has(&duely(&cluster, "export b").stderr, &["the upstream job `a`"]);
}
