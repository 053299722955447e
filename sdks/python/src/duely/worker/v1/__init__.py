"""The messages of the worker protocol, generated from proto/duely/worker/v1."""
