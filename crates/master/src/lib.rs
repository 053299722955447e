//! The master: leads, journals, dispatches and serves the API.
