"""Failures that are shown as a message, with no traceback."""

import re

# What torch, its GPU libraries and Python say. The exceptions' types do not tell. cuDNN finds no
# engine when none has room for its workspace.
LACK_OF_MEMORY = re.compile(
    r"out of memory|MemoryError|can't allocate memory|unable to find an engine|_ALLOC_FAILED"
)


def is_lack_of_memory(error: Exception) -> bool:
    """Returns whether an error says that a device or the host is out of memory."""
    return bool(LACK_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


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
