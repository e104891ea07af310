"""How every numba kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

Kernel = TypeVar("Kernel", bound=Callable[..., object])


def compiled(**options: Any) -> Callable[[Kernel], Kernel]:
    """`numba.njit` with these options, cached on disk wherever numba has a folder to write to."""

    def compile_kernel(function: Kernel) -> Kernel:
        try:
            return cast(Kernel, njit(function, cache=True, **options))
        except RuntimeError:  # a read-only install, for a user with no home folder
            return cast(Kernel, njit(function, **options))

    return compile_kernel
