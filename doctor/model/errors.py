"""The error that ends a command with exit code 2."""


class UsageError(Exception):
    """The request cannot be carried out as given. The message says what to change."""
