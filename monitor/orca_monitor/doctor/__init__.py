"""Preflight checks for an unattended station."""
