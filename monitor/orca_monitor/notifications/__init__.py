"""Encounter notifications, delivered through Apprise."""
