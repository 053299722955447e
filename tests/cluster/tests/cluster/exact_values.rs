//! Numbers keep their digits on their way through the command.

use crate::everyday::{assert_has, duely, json, piped, with_worker};

#[test]
fn a_batch_and_a_result_keep_their_digits() {
    let cluster = with_worker();
    cluster
        .apply(r#"{name: show, run: {shell: 'cat "$DUELY_INPUT_FILE" > "$DUELY_RESULT_FILE"'}}"#);
    let line = r#"{"job":"show","params":{"version":1.10},"key":1e3,"input":{"amt": 12345678901234567.89}}"#;
    let id = piped(&cluster, "run --batch - --wait", line).ok();

    let run = json(&cluster, &format!("show {id}"));
    assert_eq!(run["params"]["version"], "1.10");
    assert_eq!(run["key"], "1e3");
    let printed = duely(&cluster, &format!("show {id} -o json")).ok();
    assert_has(&printed, &[r#""result": {"amt":12345678901234567.89}"#]);

    let errors = piped(&cluster, "run --batch -", "{\n{\"job\":\"show\"}\n{\"in\":1}").fails(1);
    assert_has(&errors, &["<stdin>:1:", "<stdin>:3:"]);
}
