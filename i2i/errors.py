"""Failures that are shown as a message, with no traceback."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class Diverged(Exception):
    """A failure of training, which gave non-finite numbers and did not recover."""


class OutOfMemory(UserError):
    """A trial does not fit in its device's memory, so trying it again would not help."""


class StorageError(UserError):
    """A file could not be read, written, listed or deleted."""


class Damaged(UserError):
    """A stored file is cut short, changed, or not of the kind that its name says."""
