"""ZeroMQ transport of audio frames from capture to detect, and of events from detect."""
