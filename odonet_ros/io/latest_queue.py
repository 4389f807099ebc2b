"""A single-slot queue: a slow consumer gets the latest item, so latency does not accumulate."""

import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestQueue(Generic[Item]):
    """A thread-safe queue for one consumer, in which a new item replaces the pending one."""

    def __init__(self) -> None:
        self.closed = False
        self._pending: list[Item] = []
        self._condition = threading.Condition()

    def put_item(self, item: Item) -> bool:
        """Store `item` without blocking. Return whether an unconsumed item was dropped."""
        with self._condition:
            dropped, self._pending = self._pending, [item]
            self._condition.notify()
        return bool(dropped)

    def close(self) -> None:
        with self._condition:
            self.closed = True
            self._condition.notify()

    def __iter__(self) -> Iterator[Item]:
        """Block for each item. Stop when the queue is closed and empty."""
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._pending or self.closed)
                if not self._pending:
                    return
                item = self._pending.pop()
            yield item
