"""Work done on threads while its earlier results are being used."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from i2i.storage.location import Location

REMOTE_THREADS = 32  # They mostly wait for the store's answers.


def usable_cores() -> int:
    """Returns how many cores this process may use. In a container that is fewer than the host's."""
    from loky import cpu_count  # The quick commands have no use for it.

    return cpu_count()


def threads_for(location: Location) -> int:
    """Returns how many threads should read or write this place at once."""
    return min(usable_cores(), REMOTE_THREADS) if location.is_local else REMOTE_THREADS


def prefetch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, depth: int = 0
) -> Iterator[Result]:
    """Maps a function over the items on threads, and yields the results in order.

    It works `depth` items ahead, or two for each thread if that is more.
    """
    pool = ThreadPoolExecutor(threads)
    try:
        submitted = (pool.submit(function, item) for item in items)
        pending = deque(itertools.islice(submitted, max(depth, 2 * threads)))
        while pending:
            yield pending.popleft().result()
            pending.extend(itertools.islice(submitted, 1))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yields the items in lists of this size."""
    remaining = iter(items)
    while batch := list(itertools.islice(remaining, size)):
        yield batch
