"""Losses, metrics, schedules and callbacks for sequences of tokens."""
