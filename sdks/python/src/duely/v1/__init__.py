"""The messages of the API, generated from proto/duely/v1."""
