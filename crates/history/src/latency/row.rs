//! The histograms of one queue, job or worker.

use duely_proto::v1::{LatencyRow, Percentiles};
use hdrhistogram::Histogram;

use super::segments::{LATENESS, SEGMENTS, Spans};

/// Each doubling has 2^5 buckets, so a bucket's middle is within 1.6% of its values.
const BITS: u32 = 5;

/// An HDR histogram that stores only the buckets in use. A dense one takes 25 KB, and a window
/// holds thousands, most of them with a few values.
#[derive(Clone, Default)]
struct Sparse {
    /// Bucket and count, in order.
    counts: Vec<(u16, u32)>,
    sum: u64,
    max: u64,
}

fn bucket(value: u64) -> u16 {
    let shift = (value | 1 << BITS).ilog2() - BITS;
    ((u64::from(shift) << BITS) + (value >> shift)) as u16
}

fn middle(bucket: u16) -> u64 {
    let shift = (u32::from(bucket) >> BITS).saturating_sub(1);
    ((u64::from(bucket) - (u64::from(shift) << BITS)) << shift) + ((1 << shift) >> 1)
}

impl Sparse {
    fn add(&mut self, bucket: u16, count: u32) {
        match self.counts.binary_search_by_key(&bucket, |entry| entry.0) {
            Ok(at) => self.counts[at].1 = self.counts[at].1.saturating_add(count),
            Err(at) => self.counts.insert(at, (bucket, count)),
        }
    }

    fn percentiles(&self, scratch: &mut Histogram<u64>) -> Option<Percentiles> {
        scratch.reset();
        for (bucket, count) in &self.counts {
            scratch.saturating_record_n(middle(*bucket), u64::from(*count));
        }
        let ms = |quantile| scratch.value_at_quantile(quantile).min(self.max) as f64 / 1e3;
        Some(Percentiles {
            count: scratch.len(),
            p50_ms: ms(0.5),
            p95_ms: ms(0.95),
            p99_ms: ms(0.99),
            max_ms: self.max as f64 / 1e3,
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Row([Sparse; 6]);

impl Row {
    pub fn record(&mut self, spans: &Spans) {
        for (segment, value) in spans.iter() {
            let histogram = &mut self.0[segment];
            histogram.add(bucket(value), 1);
            histogram.sum = histogram.sum.saturating_add(value);
            histogram.max = histogram.max.max(value);
        }
    }

    pub fn merge(&mut self, other: &Row) {
        for (mine, theirs) in self.0.iter_mut().zip(&other.0) {
            theirs.counts.iter().for_each(|(bucket, count)| mine.add(*bucket, *count));
            mine.sum = mine.sum.saturating_add(theirs.sum);
            mine.max = mine.max.max(theirs.max);
        }
    }

    pub fn worst_lateness(&self) -> u64 {
        self.0[LATENESS].max
    }

    /// What [`Row::report`] works in. It reaches past a year.
    pub fn scratch() -> Histogram<u64> {
        Histogram::new_with_max(1 << 45, 2).expect("the bounds are valid")
    }

    pub fn report(&self, name: &str, scratch: &mut Histogram<u64>) -> LatencyRow {
        let [trigger, dispatch, queue, held, lateness, execution] =
            self.0.each_ref().map(|histogram| histogram.percentiles(scratch));
        // By total time, so that a few long waits outweigh many quick starts.
        let parts = self.0[..LATENESS].iter().map(|histogram| histogram.sum).zip(SEGMENTS);
        let dominant = parts.filter(|(sum, _)| *sum > 0).max().map_or("", |(_, name)| name).into();
        let name = name.into();
        LatencyRow { name, trigger, dispatch, queue, execution, held, lateness, dominant }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_values_within_two_percent() {
        let values = (0..5_000).chain((12..63).flat_map(|bit| [(1 << bit) - 1, 1 << bit]));
        let mut last = 0;
        for value in values.filter(|value| !(4_095..=4_096).contains(value)) {
            assert!(middle(bucket(value)).abs_diff(value) <= value / 60, "{value}");
            assert!(bucket(value) >= last, "{value}");
            last = bucket(value);
        }
    }
}
