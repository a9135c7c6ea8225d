"""HTTP endpoints of the console. Times are UTC, in milliseconds since the Unix epoch."""
