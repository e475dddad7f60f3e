"""As much of a binding as the Python examples need, on ctypes and NumPy.

It loads the library that PENSTOCK_LIBRARY names, or else the installed one. ctypes releases the GIL
during each call, so a writer and a reader can run on two threads.
"""

import ctypes
import os
from collections.abc import Iterator
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

END = 2
FOREVER = -1
EDGE_PIPELINED = 0
KEY_NONE, KEY_I64, KEY_STRING = 0, 2, 3
ROUTE_GLOBAL, ROUTE_REBALANCE, ROUTE_KEY = 0, 1, 5
READ_STRIDED = 4

RESERVED = ("reserved", c_uint64 * 2)


class Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("len", c_size_t))


class Partition(ctypes.Structure):
    _fields_ = (
        ("edge", c_char_p),
        ("producer", c_uint32),
        ("attempt", c_uint32),
        ("job", c_uint64),
        RESERVED,
    )


class Position(ctypes.Structure):
    _fields_ = (("log", c_uint64), ("offset", c_uint64), ("epoch", c_uint32))


class Source(ctypes.Structure):
    _fields_ = (
        ("node", c_char_p),
        ("partition", Partition),
        ("subpartition", c_uint32),
        ("further_subpartitions", c_uint32),
        ("position", Position),
        RESERVED,
    )


class Route(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("consumers", c_uint32),
        ("key_groups", c_uint32),
        ("producers", c_uint32),
        ("choose", c_void_p),
        ("context", c_void_p),
        RESERVED,
    )


class Column(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("count", c_size_t),
        ("size", c_size_t),
        ("offsets", c_void_p),
        ("large_offsets", c_void_p),
        ("data_len", c_size_t),
        RESERVED,
    )
    # The struct has only addresses, so this keeps their arrays alive.
    arrays: tuple[NDArray[Any], ...]

    @classmethod
    def fixed(cls, values: NDArray[Any]) -> Self:
        values = np.ascontiguousarray(values)
        column = cls(data=values.ctypes.data, count=values.size, size=values.itemsize)
        column.arrays = (values,)
        return column

    @classmethod
    def with_offsets(cls, data: NDArray[np.uint8], offsets: NDArray[np.int64]) -> Self:
        data = np.ascontiguousarray(data)
        offsets = np.ascontiguousarray(offsets, np.int64)
        column = cls(data=data.ctypes.data, data_len=data.nbytes)
        column.count = offsets.size - 1
        column.large_offsets = offsets.ctypes.data
        column.arrays = (data, offsets)
        return column


class Item(ctypes.Structure):
    """The library owns an item, so the fields after these need not be declared."""

    _fields_ = (
        ("kind", c_int32),
        ("channel", c_uint32),
        ("input", c_uint32),
        ("count", c_size_t),
        ("records", POINTER(Bytes)),
        ("data", c_void_p),
        ("size", c_size_t),
        ("stride", c_size_t),
    )


class PenstockError(Exception):
    pass


library = ctypes.CDLL(os.environ.get("PENSTOCK_LIBRARY", "libpenstock_capi.so.0"))
library.penstock_last_error.restype = c_char_p


def call(name: str, *arguments: object) -> int:
    """A Python int is passed as a C int, so any wider argument must be given as its ctypes type."""
    code: int = getattr(library, f"penstock_{name}")(*arguments)
    if code < 0:
        raise PenstockError(library.penstock_last_error().decode())
    return code


class Handle:
    """It is freed at the end of a `with` block."""

    def __init__(self, kind: str, maker: str, *arguments: object) -> None:
        self.kind = kind
        self.pointer = c_void_p()
        call(f"{kind}_{maker}", *arguments, byref(self.pointer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        getattr(library, f"penstock_{self.kind}_free")(self.pointer)
        self.pointer = c_void_p()


class Node(Handle):
    def __init__(self, **settings: str | int) -> None:
        with Handle("options", "new") as options:
            for name, value in settings.items():
                if isinstance(value, int):
                    call("options_set_int", options.pointer, name.encode(), c_int64(value))
                else:
                    call("options_set", options.pointer, name.encode(), value.encode())
            super().__init__("node", "start", options.pointer)

    def url(self) -> str:
        url = c_char_p()
        call("node_url", self.pointer, byref(url))
        return (url.value or b"").decode()

    def close(self) -> None:
        call("node_close", self.pointer, FOREVER)


class Writer(Handle):
    def __init__(self, node: Node, edge: str, route_kind: int, consumers: int) -> None:
        partition = Partition(edge=edge.encode())
        route = Route(kind=route_kind, consumers=consumers)
        super().__init__("writer", "open", node.pointer, byref(partition), byref(route), None)

    def write(self, records: Column, key_kind: int = KEY_NONE, keys: Column | None = None) -> None:
        by = None if keys is None else byref(keys)
        written = byref(c_size_t(0))
        call("writer_write_bulk", self.pointer, key_kind, by, byref(records), written, FOREVER)

    def finish(self) -> None:
        call("writer_finish", self.pointer, FOREVER)


class Gate(Handle):
    def __init__(self, node: Node, url: str, edge: str, subpartition: int) -> None:
        source = Source(url.encode(), Partition(edge=edge.encode()), subpartition)
        sources = (byref(source), c_size_t(1))
        super().__init__("gate", "open", node.pointer, EDGE_PIPELINED, *sources, None)

    def join(self, other: "Gate") -> None:
        call("gate_union", self.pointer, other.pointer)

    def numbers(self) -> Iterator[NDArray[np.uint64]]:
        """Yields each buffer's 8-byte records. An array is valid only until the next one."""
        lent = POINTER(Item)()
        while call("gate_next", self.pointer, READ_STRIDED, byref(lent), FOREVER) != END:
            item = lent.contents
            if item.stride > 0 and item.size == 8:
                memory = (ctypes.c_char * ((item.count - 1) * item.stride + 8)).from_address(
                    item.data
                )
                yield np.ndarray(item.count, np.uint64, memory, strides=item.stride)
            elif item.stride == 0 and all(it.len == 8 for it in item.records[: item.count]):
                copies = (ctypes.string_at(it.data, 8) for it in item.records[: item.count])
                yield np.frombuffer(b"".join(copies), np.uint64)
            else:
                raise PenstockError("a record does not have 8 bytes")
