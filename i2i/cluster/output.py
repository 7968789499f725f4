"""Sends what Ray and its workers would print to the log."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from unittest.mock import patch

from i2i.cluster import internals
from i2i.terminal.log import LOGGER

RAY_LOGGER = LOGGER.getChild("ray")
COLOURS = re.compile(r"\x1b\[[\d;]*m")
# Ray prints these in every sound run. The autoscaler's events, such as a new node, are kept.
ROUTINE = re.compile(
    r"^\(pid=autoscaler\)(?!.*:event_summary:)|Reporting training result|"
    r"Failed to query Ray Train Controller actor state|Failed to fetch metrics for"
)


class LogStream(io.TextIOBase):
    """A stream whose text goes to the log, apart from routine lines."""

    def write(self, text: str) -> int:
        if text.strip() and not ROUTINE.search(text):
            RAY_LOGGER.debug("ray: %s", COLOURS.sub("", text).rstrip())
        return len(text)


@contextmanager
def output_to_log() -> Iterator[None]:
    """Takes over Ray's loggers, its standard output and its workers' output for a while."""
    stream = LogStream()
    with ExitStack() as stack:
        for name in ("ray", "ray.train", "ray.tune"):
            logger, handler = logging.getLogger(name), logging.StreamHandler(stream)
            stack.enter_context(patch.object(logger, "handlers", [handler]))
            stack.enter_context(patch.object(logger, "propagate", False))
        stack.enter_context(redirect_stdout(stream))
        stack.enter_context(internals.worker_output_to(stream.write))
        yield
