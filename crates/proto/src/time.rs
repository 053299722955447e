//! Conversions between protobuf's times and Unix microseconds. All of them saturate.

pub use pbjson_types::{Duration, Timestamp};

/// Microseconds in a millisecond.
pub const MILLI: i64 = 1_000;
/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;

pub fn timestamp(micros: i64) -> Timestamp {
    Timestamp { seconds: micros.div_euclid(SECOND), nanos: micros.rem_euclid(SECOND) as i32 * 1000 }
}

pub fn duration(micros: i64) -> Duration {
    Duration { seconds: micros / SECOND, nanos: (micros % SECOND) as i32 * 1000 }
}

/// A time or a span, in microseconds.
pub trait Micros {
    /// An unset one gives 0.
    fn micros(&self) -> i64;
}

fn join(seconds: i64, nanos: i32) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(i64::from(nanos / 1000))
}

impl Micros for Timestamp {
    fn micros(&self) -> i64 {
        join(self.seconds, self.nanos)
    }
}

impl Micros for Duration {
    fn micros(&self) -> i64 {
        join(self.seconds, self.nanos)
    }
}

impl<T: Micros> Micros for Option<T> {
    fn micros(&self) -> i64 {
        self.as_ref().map_or(0, T::micros)
    }
}
