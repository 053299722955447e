//! The metrics of adaptive limits, and of workers' caps for their handlers.

use std::collections::BTreeMap;

use duely_proto::handler_slots::short_name;
use duely_proto::v1::Worker;

use super::exposition::Scrape;

pub(super) fn collect(
    scrape: &mut Scrape,
    namespace: &str,
    workers: &[Worker],
    adaptive_limits: &[(String, u32)],
) {
    for (name, value) in adaptive_limits {
        let labels = [("namespace", namespace), ("limit", name)];
        let help = "The present value of an adaptive limit.";
        scrape.gauge("duely_adaptive_limit", help, &labels, f64::from(*value));
    }
    let mut sums = BTreeMap::<(&str, &str), (f64, f64)>::new();
    for worker in workers {
        for cap in &worker.handler_slots {
            let (slots, running) =
                sums.entry((&worker.queue, short_name(&cap.handler))).or_default();
            *slots += f64::from(cap.slots);
            *running += f64::from(cap.running);
        }
    }
    for ((queue, handler), (slots, running)) in sums {
        let labels = [("namespace", namespace), ("queue", queue), ("handler", handler)];
        scrape.gauge("duely_handler_slots", "Workers' caps for a handler.", &labels, slots);
        let help = "Attempts that run under those caps.";
        scrape.gauge("duely_handler_slots_used", help, &labels, running);
    }
}
