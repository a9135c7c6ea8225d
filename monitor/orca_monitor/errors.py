"""Errors that a user can fix. Each message is one line: subject, cause and hint."""


class OrcaError(Exception):
    """An input, device or process failed."""

    exit_code = 1


class NonRetryableError(OrcaError):
    """The process must not be restarted, because it would replay audio it already published."""


class UsageError(OrcaError):
    """The command line or the settings are invalid."""

    exit_code = 2
