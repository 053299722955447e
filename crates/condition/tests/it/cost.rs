//! No expression can multiply its data. Without the limit, these would run for minutes or take
//! all memory.

use duely_condition::Variables;

use crate::{event, parsed};

/// 10,000 orders, 20,000 numbers and a text of 300 KB.
fn large_event() -> Variables {
    let order = |id| format!(r#"{{"id":{id},"state":"paid","customer":"c-{id}"}}"#);
    let orders: Vec<String> = (0..10_000).map(order).collect();
    let numbers: Vec<String> = (0..20_000).map(|number| number.to_string()).collect();
    let (orders, numbers, text) = (orders.join(","), numbers.join(","), "ab".repeat(150_000));
    event(&format!(r#"{{"orders":[{orders}],"numbers":[{numbers}],"text":"{text}"}}"#))
}

#[test]
fn one_pass_over_large_data_fits() {
    let variables = large_event();
    for condition in [
        "event.orders.exists(o, o.id == 9999 && o.state == 'paid')",
        "event.orders.all(o, o.id < size(event.numbers))",
        "19999 in event.numbers && !event.text.contains('c')",
    ] {
        assert_eq!(parsed(condition).holds(&variables), Ok(true), "{condition}");
    }
}

#[test]
fn work_past_the_limit_fails_and_leaves_the_next_its_own() {
    let variables = large_event();
    let doubling = format!("size([event.text]{}) == 1", ".map(x, x + x)".repeat(24));
    for condition in [
        "event.numbers.all(a, event.numbers.all(b, a + b >= 0))",
        "event.numbers.all(a, a in event.numbers)",
        "event.numbers.all(a, a in event.numbers) || true",
        "size(event.numbers.map(a, event)) > 0",
        "event.numbers.all(a, event == event)",
        "event.numbers.exists(a, event + a == 1)",
        "event.numbers.exists(a, event.text.contains('c'))",
        "event.numbers.exists(a, size(event.text.split('')) == 0)",
        "event.text.matches('(a|b)*a(a|b){100}c')",
        doubling.as_str(),
    ] {
        let cause = parsed(condition).holds(&variables).unwrap_err();
        assert!(cause.contains("more than the limit of 1000000 units"), "{condition}: {cause}");
        assert_eq!(parsed("event.numbers[1] == 1").holds(&variables), Ok(true));
    }
}
