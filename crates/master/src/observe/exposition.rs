//! Gathers the samples of one scrape, and encodes them as OpenMetrics text.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

/// The values are Duely's own names and words, none of which needs escaping.
pub(super) type Labels<'a> = &'a [(&'static str, &'a str)];

#[derive(Debug)]
enum Value {
    Gauge(f64),
    Counter(f64),
    Histogram { sum: f64, buckets: Vec<(f64, u64)> },
}

#[derive(Debug)]
struct Family {
    help: &'static str,
    samples: Vec<(Vec<(&'static str, String)>, Value)>,
}

#[derive(Debug, Default)]
pub(super) struct Scrape(BTreeMap<&'static str, Family>);

impl Scrape {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        self.add(name, help, labels, Value::Gauge(value));
    }

    /// The encoder adds `_total` to the name.
    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: Labels, value: f64) {
        self.add(name, help, labels, Value::Counter(value));
    }

    /// `counts` are not cumulative, and have one more than `bounds_us`, for the values above all.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: Labels,
        (bounds_us, counts): (&[u64], &[u64]),
        sum_us: u64,
    ) {
        let bounds = bounds_us.iter().map(|us| *us as f64 / 1e6).chain([f64::INFINITY]);
        let buckets = bounds.zip(counts.iter().copied()).collect();
        self.add(name, help, labels, Value::Histogram { sum: sum_us as f64 / 1e6, buckets });
    }

    fn add(&mut self, name: &'static str, help: &'static str, labels: Labels, value: Value) {
        let labels = labels.iter().map(|(key, value)| (*key, value.to_string())).collect();
        let family = self.0.entry(name).or_insert(Family { help, samples: Vec::new() });
        family.samples.push((labels, value));
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, Family { help, samples }) in &self.0 {
            let kind = match samples.first() {
                Some((_, Value::Counter(_))) => MetricType::Counter,
                Some((_, Value::Histogram { .. })) => MetricType::Histogram,
                _ => MetricType::Gauge,
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in samples {
                if labels.is_empty() {
                    value.encode(&mut family)?;
                } else {
                    value.encode(&mut family.encode_family(labels)?)?;
                }
            }
        }
        Ok(())
    }
}

impl Value {
    fn encode(&self, encoder: &mut prometheus_client::encoding::MetricEncoder) -> fmt::Result {
        match self {
            Value::Gauge(value) => encoder.encode_gauge(value),
            Value::Counter(value) => encoder.encode_counter::<NoLabelSet, _, u64>(value, None),
            Value::Histogram { sum, buckets } => {
                let count = buckets.iter().map(|(_, count)| count).sum();
                encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
            }
        }
    }
}
