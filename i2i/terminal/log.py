"""The log. It holds all that is printed, and also tracebacks, warnings and Ray's own output."""

import logging
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

LOGGER = logging.getLogger("i2i")
LOGGER.setLevel(logging.DEBUG)
LOGGER.addHandler(logging.NullHandler())
LOGGER.propagate = False  # A program's own handlers would print each line a second time.
PRINTED = LOGGER.getChild("printed")
"""The logger of the lines that the user sees in any case."""

SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSW|CREDENTIAL|_KEY(_ID)?$|CONNECTION_STRING", re.I)
SHORTEST_SECRET = 8
SECRET_IN_TEXT = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"  # The user and password of a URL.
    r"|(?:(?<=Signature=)|(?<=Credential=)|(?<=Token=)|(?<=[?&]sig=)|(?<=Bearer ))[^\s&'\",]+",
    re.I,
)
HIDDEN = "[hidden]"


class LogFormatter(logging.Formatter):
    """Formats a record with its time in UTC, and hides the secrets that it can recognise."""

    converter = staticmethod(time.gmtime)

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


def without_secrets(text: str) -> str:
    """Hides the credentials in URLs, and the values of environment variables such as keys."""
    for name in filter(SECRET_NAME.search, list(os.environ)):
        if len(value := os.environ.get(name, "")) >= SHORTEST_SECRET:
            text = text.replace(value, HIDDEN)
    return SECRET_IN_TEXT.sub(HIDDEN, text)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """Sends the log to a handler for a while."""
    handler.setFormatter(LogFormatter())
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)


def verbose_handler() -> logging.Handler:
    """Returns a handler that prints what is not printed already."""
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(lambda record: record.name != PRINTED.name)
    return handler
