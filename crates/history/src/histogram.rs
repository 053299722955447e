//! Histograms of microseconds that can be merged and stored.

use duely_proto::v1::Percentiles;
use hdrhistogram::Histogram;
use prost::DecodeError;
use prost::encoding::{decode_varint, encode_varint};

/// Each doubling has 2^5 buckets, so a bucket's middle is within 1.6% of its values.
const BITS: u32 = 5;
const LAST_BUCKET: u16 = (((65 - BITS) << BITS) - 1) as u16;

/// An HDR histogram that stores only the buckets in use. A dense one takes 25 KB, and a window
/// holds thousands, most of them with a few values.
#[derive(Clone, Default)]
pub(crate) struct Sparse {
    /// Bucket and count, in order.
    counts: Vec<(u16, u32)>,
    pub sum: u64,
    pub max: u64,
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

    pub fn record(&mut self, value: u64) {
        self.add(bucket(value), 1);
        (self.sum, self.max) = (self.sum.saturating_add(value), self.max.max(value));
    }

    pub fn merge(&mut self, other: &Sparse) {
        other.counts.iter().for_each(|(bucket, count)| self.add(*bucket, *count));
        (self.sum, self.max) = (self.sum.saturating_add(other.sum), self.max.max(other.max));
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Writes a little over two bytes for each bucket in use.
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut put = |number| encode_varint(number, out);
        [self.sum, self.max, self.counts.len() as u64].into_iter().for_each(&mut put);
        let mut last = 0;
        for (bucket, count) in &self.counts {
            put(u64::from(bucket - std::mem::replace(&mut last, *bucket)));
            put(u64::from(*count));
        }
    }

    /// Adds what [`Sparse::write`] wrote.
    pub fn merge_from(&mut self, bytes: &mut &[u8]) -> Result<(), DecodeError> {
        let mut next = || decode_varint(bytes);
        (self.sum, self.max) = (self.sum.saturating_add(next()?), self.max.max(next()?));
        let mut bucket = 0_u16;
        for _ in 0..next()? {
            bucket = bucket.saturating_add(next()? as u16).min(LAST_BUCKET);
            self.add(bucket, next()? as u32);
        }
        Ok(())
    }

    /// What [`Sparse::percentiles`] works in. It reaches past a year.
    pub fn scratch() -> Histogram<u64> {
        Histogram::new_with_max(1 << 45, 2).expect("the bounds are valid")
    }

    pub fn percentiles(&self, scratch: &mut Histogram<u64>) -> Option<Percentiles> {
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
