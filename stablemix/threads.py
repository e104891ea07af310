"""BLAS threads. On the many small products of an iterative method, more than one only get in the way."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LIMITING = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so a block that begins inside another leaves it to that one.

    It would otherwise take the limit for the usual number of threads, and might be the last to restore that.
    """
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
