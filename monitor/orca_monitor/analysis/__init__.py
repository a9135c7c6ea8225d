"""Pure analysis from samples to events: no clock, socket or file access."""
