"""A bounded cache that threads may share."""

import os
from _thread import RLock  # the same class as threading's, which is slow to import
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Entry = TypeVar("Entry")


class RecentlyUsed(Generic[Entry]):
    """Forgets the least recently used entries, but never the latest, once their costs add up to over `capacity`.

    One thread at a time makes an entry, and those that want the same one wait for it. A hit takes no lock.
    """

    def __init__(self, capacity: int, cost: Callable[[Entry], int] = lambda entry: 1) -> None:
        self._capacity, self._cost, self._spent = capacity, cost, 0
        self._entries: OrderedDict[Hashable, Entry] = OrderedDict()
        self._locks: dict[int, RLock] = {}

    @property
    def lock(self) -> RLock:
        """Each process has its own, since a forked child lacks the thread that would release its parent's."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(os.getpid(), RLock())

    def get(self, key: Hashable, make: Callable[[], Entry]) -> Entry:
        try:
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            pass
        with self.lock:
            if (entry := self._entries.get(key)) is None:
                entry = make()
                cost = self._cost(entry)
                while self._entries and self._spent + cost > self._capacity:
                    self._spent -= self._cost(self._entries.popitem(last=False)[1])
                self._entries[key] = entry
                self._spent += cost
            return entry
