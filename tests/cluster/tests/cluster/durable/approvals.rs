//! Approvals in a job file, on a cluster that knows who is who.

use duely_harness::{Cluster, Output};
use serde_json::json;

use crate::everyday::{assert_has, column, duely, json, master_only, text};
use crate::work::{Work, rows};

const ADMIN: &str = "the-operator-s-own-admin-token";

/// Someone with a token.
struct Person<'a>(&'a Cluster, String);

impl Person<'_> {
    fn new<'a>(cluster: &'a Cluster, name: &str, role: &str) -> Person<'a> {
        let created = json(cluster, &format!("token create {name} --role {role}"));
        Person(cluster, text(&created["secret"]).into())
    }

    fn duely(&self, line: &str) -> Output {
        duely(self.0, &format!("{line} --token {}", self.1))
    }
}

#[test]
fn an_approval_needs_its_role_its_count_and_someone_else() {
    let cluster = Cluster::new();
    cluster.master("m1", &["--admin-token-file", &cluster.write("admin.token", ADMIN)]);
    cluster.set_env("DUELY_TOKEN", ADMIN);
    cluster.jobs(
        "
- name: pay
  steps:
    - {name: sign, approval: {count: 2, role: admin, not_submitter: true, description: Pay 900?}}
",
    );
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|name| Person::new(&cluster, name, "admin"));
    let operator = Person::new(&cluster, "olga", "operator");
    let viewer = Person::new(&cluster, "vic", "viewer");
    let run = ann.duely("run pay").ok().trim().to_owned();
    cluster.wait_state(&run, "waiting");

    let approve = format!("approve {run}");
    assert_has(&ann.duely(&approve).fails(1), &["submit"]);
    assert_has(&operator.duely(&approve).fails(1), &["admin"]);
    assert_has(&operator.duely(&format!("reject {run}")).fails(1), &["admin"]);
    viewer.duely(&approve).fails(1);
    viewer.duely(&format!("signal {run} sign")).fails(1);
    let first = bob.duely(&format!("{approve} --note checked")).ok();
    assert_eq!(first, format!("Step sign of run {run} has 1 of 2 approvals.\n"));
    assert_has(&bob.duely(&approve).fails(1), &["counts once"]);
    assert_has(&ann.duely(&format!("mark {run} succeeded --task sign")).fails(1), &["approv"]);
    let listed = viewer.duely("approvals").ok();
    assert_has(&listed, &[&run, "ann", "2 admins, not the submitter  bob  ", "Pay 900?"]);
    cluster.wait_state(&run, "waiting");

    assert_eq!(cy.duely(&approve).ok(), format!("Step sign of run {run} is approved.\n"));
    assert_eq!(
        cluster.wait_state(&run, "succeeded")["steps"][0]["result"],
        json!({"approvals": [{"by": "bob", "note": "checked"}, {"by": "cy", "note": ""}]})
    );
    assert_eq!(json(&cluster, "approvals"), json!([]));
    cluster.wait_row(&["audit"], json!({"action": "run.approve", "actor": "cy", "subject": run}));
    let trail = json(&cluster, "audit --action run.approve");
    assert_eq!(column(&trail, "actor"), ["cy", "bob"]);
    assert_has(text(&trail[1]["detail"]), &["sign", "checked"]);

    // The submitter may withdraw what others have begun to approve.
    let run = ann.duely("run pay").ok().trim().to_owned();
    cluster.wait_state(&run, "waiting");
    bob.duely(&format!("approve {run}")).ok();
    assert_has(&ann.duely(&format!("reject {run} --note mistake")).ok(), &["is rejected"]);
    let step = cluster.wait_state(&run, "failed")["steps"][0].clone();
    assert_eq!(step["state"], "rejected");
    assert_has(text(&step["error"]), &["ann", "mistake"]);
    cy.duely(&format!("approve {run}")).fails(1);
    cluster.wait_row(&["audit"], json!({"action": "run.reject", "actor": "ann", "subject": run}));
}

#[test]
fn of_two_approvals_one_must_be_named_and_a_retry_asks_again() {
    let cluster = master_only();
    cluster.jobs(
        "
- {name: both, steps: [{name: legal, approval: {}}, {name: finance, approval: {}}]}
- {name: hasty, steps: [{name: ok, approval: {}, timeout: 200ms}]}
",
    );
    let run = cluster.run("both", &[]);
    cluster.wait_state(&run, "waiting");
    assert_eq!(rows(&json(&cluster, "approvals")).len(), 2);
    assert_has(&duely(&cluster, &format!("approve {run}")).fails(1), &["legal", "finance"]);
    assert_has(
        &duely(&cluster, &format!("approve {run} --step tax")).fails(1),
        &["legal", "finance"],
    );
    assert_eq!(json(&cluster, &format!("approve {run} --step legal"))["state"], "succeeded");
    cluster.duely(&["reject", &run, "--note", "too\x1b[2J dear"]).ok();
    cluster.wait_state(&run, "failed");
    for command in ["show", "steps", "why"] {
        assert!(!cluster.duely(&[command, &run]).ok().contains('\x1b'), "{command}");
    }
    assert_has(&cluster.duely(&["steps", &run, "finance"]).ok(), &[r"too\u{1b}[2J dear"]);

    cluster.duely(&["retry", &run]).ok();
    let again = cluster.wait_row(&["approvals"], json!({"run": run}))["step"].clone();
    assert_eq!((&again["name"], &again["decisions"]), (&json!("finance"), &json!([])));
    cluster.duely(&["approve", &run]).ok();
    cluster.wait_state(&run, "succeeded");

    let hasty = cluster.run("hasty", &[]);
    assert_eq!(cluster.wait_state(&hasty, "failed")["steps"][0]["state"], "timed_out");
    cluster.duely(&["approve", &hasty]).fails(1);
}
