"""Locks that are free in a forked child, where the thread that held one does not exist."""

import functools
import os
import sys
import threading
import weakref

_locks: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def fork_safe_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _release_locks() -> None:
    for lock in _locks:
        if lock.locked():
            lock.release()


def _renew_cached_properties() -> None:
    """Before Python 3.12, each cached_property has one lock for all instances of its class."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("nnframe.")]
    classes = {
        item for module in modules for item in vars(module).values() if isinstance(item, type)
    }
    for cls in classes:
        for member in vars(cls).values():
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_locks)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_cached_properties)
