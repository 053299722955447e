//! Times and spans. Arithmetic on them saturates, since stored values can be anything.
//!
//! Messages and the crate's callers give plain microseconds, which are wrapped on the way in.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};

use duely_proto::time::{self, MILLI, Micros, SECOND};

/// A length of time, in microseconds. It can be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(pub i64);

/// A time on the wall clock, in microseconds since 1970. Due times are on this clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub i64);

/// A time on the monotonic clock, in microseconds. Silences are measured on this clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Mono(pub i64);

/// The two clocks, in microseconds. Due times are on `wall`; silences are measured on `mono`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub wall: i64,
    pub mono: i64,
}

/// A [`Now`] inside the core, where the two clocks cannot be mixed up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clocks {
    pub wall: Time,
    pub mono: Mono,
}

impl From<Now> for Clocks {
    fn from(now: Now) -> Clocks {
        Clocks { wall: Time(now.wall), mono: Mono(now.mono) }
    }
}

impl Clocks {
    /// What the monotonic clock will read at `time`, unless the wall clock steps.
    pub fn mono_at(self, time: Time) -> Mono {
        self.mono + (time - self.wall)
    }

    pub fn wall_at(self, time: Mono) -> Time {
        self.wall + (time - self.mono)
    }
}

impl Span {
    pub const ZERO: Span = Span(0);
    pub const MICRO: Span = Span(1);

    pub const fn millis(count: i64) -> Span {
        Span(count * MILLI)
    }

    pub const fn secs(count: i64) -> Span {
        Span(count * SECOND)
    }

    /// A message's field. An unset one gives zero.
    pub fn of(duration: impl Micros) -> Span {
        Span(duration.micros())
    }

    pub fn duration(self) -> time::Duration {
        time::duration(self.0)
    }

    pub fn abs(self) -> Span {
        Span(self.0.saturating_abs())
    }

    /// Drops what is left over after whole units.
    pub fn truncated(self, unit: Span) -> Span {
        Span(self.0 / unit.0 * unit.0)
    }
}

impl Time {
    /// How stored messages say that something has not happened.
    pub const UNSET: Time = Time(0);

    /// A message's field. An unset one gives [`Time::UNSET`].
    pub fn of(timestamp: impl Micros) -> Time {
        Time(timestamp.micros())
    }

    pub fn timestamp(self) -> time::Timestamp {
        time::timestamp(self.0)
    }

    pub fn if_set(self) -> Option<Time> {
        (self != Time::UNSET).then_some(self)
    }

    /// The last multiple of `unit` that is not later.
    pub fn rounded_down(self, unit: Span) -> Time {
        Time(self.0.div_euclid(unit.0).saturating_mul(unit.0))
    }
}

impl Mono {
    /// Before any reading of the clock.
    pub const LONG_AGO: Mono = Mono(i64::MIN);
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident $saturating:ident: $left:ident, $right:ident -> $out:ident;)*) => {$(
        impl $operator<$right> for $left {
            type Output = $out;

            fn $method(self, other: $right) -> $out {
                $out(self.0.$saturating(other.0))
            }
        }
    )*};
}

arithmetic! {
    Add add saturating_add: Span, Span -> Span;
    Sub sub saturating_sub: Span, Span -> Span;
    Add add saturating_add: Time, Span -> Time;
    Sub sub saturating_sub: Time, Span -> Time;
    Sub sub saturating_sub: Time, Time -> Span;
    Add add saturating_add: Mono, Span -> Mono;
    Sub sub saturating_sub: Mono, Span -> Mono;
    Sub sub saturating_sub: Mono, Mono -> Span;
}

impl Mul<i64> for Span {
    type Output = Span;

    fn mul(self, factor: i64) -> Span {
        Span(self.0.saturating_mul(factor))
    }
}

impl Div<i64> for Span {
    type Output = Span;

    fn div(self, divisor: i64) -> Span {
        Span(self.0 / divisor)
    }
}

/// Exactly, as a job file would give it.
impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&duely_spec::format_duration(self.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&duely_spec::format_time(self.0))
    }
}
