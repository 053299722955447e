//! A three-level timing wheel with an ordered overflow.
