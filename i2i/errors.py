"""Failures that are shown as a message, with no traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class Diverged(Exception):
    """Training gave non-finite numbers and did not recover. Trying again would not help."""
