"""The worker protocol, by version."""
