"""NumPy arrays in memory that the GPU reaches by DMA."""

import ctypes
import math
import operator
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from maar._library import call


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    element = np.dtype(dtype)
    extents = [operator.index(extent) for extent in np.ravel(np.array(shape, object))]
    if element.hasobject:
        raise TypeError(f"a GPU can't use {element}, which holds Python objects")
    if any(extent < 0 for extent in extents):
        raise ValueError(f"the shape {shape} has a negative extent")
    size = math.prod(extents) * element.itemsize
    if size > sys.maxsize:
        raise ValueError(f"the shape {shape} needs {size} bytes, more than can be addressed")
    if size == 0:
        return np.empty(extents, element)

    address = ctypes.c_void_p()
    call("maar_allocate_host_memory", ctypes.c_uint64(size), ctypes.byref(address))
    memory = (ctypes.c_char * size).from_address(address.value or 0)
    # The array and all its views keep `memory` alive. At exit, others may still be reading it.
    weakref.finalize(memory, call, "maar_free_host_memory", address).atexit = False
    return np.ndarray(extents, element, memoryview(memory))
