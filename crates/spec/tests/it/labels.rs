//! What a job's labels may be.

fn read(labels: &str) -> Result<String, String> {
    let text = format!("{{name: a, run: {{handler: x}}, labels: {{{labels}}}}}");
    let file = duely_spec::parse("jobs.yaml", text.as_bytes()).map_err(|it| format!("{it:?}"))?;
    Ok(Vec::from_iter(file.jobs[0].labels.values().cloned()).join(" "))
}

#[test]
fn values_stay_text_and_what_is_out_of_bounds_is_named() {
    assert_eq!(read("app.kubernetes.io/name: 1.10, b: no, c: 支付").unwrap(), "1.10 no 支付");
    let many = Vec::from_iter((0..17).map(|n| format!("k{n}: v"))).join(", ");
    for (labels, words) in [
        (&*many, "the limit is 16"),
        ("a b: v", "ASCII letters"),
        ("a=b: v", "ASCII letters"),
        ("a: ''", "needs a value"),
        ("a: \"x\\ny\"", "one line"),
        (&format!("a: {}", "v".repeat(129)), "the limit is 128"),
    ] {
        let error = read(labels).unwrap_err();
        assert!(error.contains(words) && error.contains("labels"), "{error}");
    }
}
