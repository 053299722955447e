//! A worker's claims and deadlines, as a pure state machine.
