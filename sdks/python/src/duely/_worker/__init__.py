"""A direct worker, as docs/worker-protocol.md describes it."""
