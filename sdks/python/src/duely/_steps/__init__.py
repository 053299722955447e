"""Durable steps, as a handler makes them."""
