"""What `duely.testing` runs handlers on, in place of a worker and a server."""
