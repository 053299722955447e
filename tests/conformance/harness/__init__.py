"""Servers, sample workers and faults for the conformance tests."""
