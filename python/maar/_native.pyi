from collections.abc import Sequence
from typing import SupportsIndex

from typing_extensions import Self

_Extents = SupportsIndex | Sequence[SupportsIndex]

class Buffer:
    _handle: int
    _owner: object
    def __new__(cls, device: int, handle: int, element: tuple[str, int], owner: object) -> Self: ...
    def _write(self, address: int, bytes: int) -> None: ...
    def _read(self, address: int, bytes: int) -> None: ...

class Launcher:
    _handle: int
    @property
    def name(self) -> str: ...
    def __new__(
        cls,
        device: int,
        kernel: int,
        name: str,
        slots: Sequence[object],
        scalar_bytes: int,
        constants: Sequence[int],
        workgroup: Sequence[int] | None,
    ) -> Self: ...
    def __call__(
        self,
        *arguments: object,
        grid: _Extents,
        workgroup: _Extents | None = None,
        shared_bytes: int = 0,
    ) -> None: ...

def allocate(device: int, bytes: int, flags: int) -> int: ...
def sync(device: int) -> None: ...
def wait(device: int, ticket: int) -> None: ...
def capsule(
    owner: object,
    data: int,
    device: tuple[int, int],
    element: tuple[int, int],
    shape: Sequence[int],
    strides: Sequence[int],
) -> object: ...
