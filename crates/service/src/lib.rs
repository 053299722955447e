//! What the programs share: settings, logs, clocks and probes.
