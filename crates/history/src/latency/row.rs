//! The histograms of one queue, job or worker.

use duely_proto::v1::LatencyRow;
use hdrhistogram::Histogram;

use super::segments::{CPU, LATENESS, QUEUE, SEGMENTS, Spans};
use crate::histogram::Sparse;

#[derive(Clone, Default)]
pub(super) struct Row([Sparse; SEGMENTS.len()]);

impl Row {
    pub fn record(&mut self, spans: &Spans) {
        spans.iter().for_each(|(segment, value)| self.0[segment].record(value));
    }

    pub fn merge(&mut self, other: &Row) {
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| mine.merge(theirs));
    }

    pub fn worst_lateness(&self) -> u64 {
        self.0[LATENESS].max
    }

    pub fn report(&self, name: &str, scratch: &mut Histogram<u64>) -> LatencyRow {
        let [trigger, dispatch, queue, held, lateness, execution, cpu] =
            self.0.each_ref().map(|histogram| histogram.percentiles(scratch));
        // By total time, so that a few long waits outweigh many quick starts.
        let mut sums = self.0.each_ref().map(|histogram| histogram.sum);
        sums[QUEUE] = sums[QUEUE].saturating_sub(sums[CPU]);
        let parts = (0..LATENESS).chain([CPU]).map(|part| (sums[part], SEGMENTS[part]));
        let dominant = parts.filter(|(sum, _)| *sum > 0).max().map_or("", |(_, name)| name).into();
        let name = name.into();
        LatencyRow { name, trigger, dispatch, queue, execution, held, lateness, dominant, cpu }
    }
}
