"""Turns the events that a worker or page reported into findings and node placement."""
