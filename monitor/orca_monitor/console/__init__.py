"""The web console of a station, served by a separate process."""
