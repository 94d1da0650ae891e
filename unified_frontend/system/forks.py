"""Locks that make `fork` safe at any moment.

A child has only the thread that forked. So a fork waits until no other thread holds such a lock,
and the child finds whole whatever the lock guards.
"""

from __future__ import annotations

import logging  # noqa: F401  Its own hook must be older, so that a fork takes its lock after ours.
import os
import threading
import weakref

_locks: weakref.WeakValueDictionary[int, threading.RLock] = weakref.WeakValueDictionary()
_forking = threading.RLock()
_held: list[threading.RLock] = []


def lock() -> threading.RLock:
    """Make a lock. Whoever holds one must not wait for another."""
    made = threading.RLock()
    _locks[id(made)] = made
    return made


def _existing() -> list[threading.RLock]:
    return [each for reference in _locks.valuerefs() if (each := reference())]


def _before() -> None:
    _forking.acquire()
    while new := {*_existing()}.difference(_held):  # Other threads may make more meanwhile.
        for each in new:
            each.acquire()
            _held.append(each)


def _after() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
