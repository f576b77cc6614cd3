"""Pickle variables, either to compute an exact digest or to restore them in the kernel that they were forked from."""

from __future__ import annotations

import copyreg
import hashlib
import io
import marshal
import mmap
import pickle
import struct
import sys
import types
import weakref
from collections.abc import Callable, Collection, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from jupyter_agent.checkpoints.injected.channel import RestoredMemory
from jupyter_agent.checkpoints.injected.object_graph import (
    ATOMIC_TYPES,
    ObjectGraph,
    find_array_base,
    get_class_attributes,
    get_shell,
    is_array,
    is_cell_class,
    is_descriptor,
    is_importable,
    list_referents,
)

_MIN_OUT_OF_BAND_BYTES = 2**16
_HASH_CHUNK_BYTES, _HASH_THREAD_COUNT = 2**23, 4
_FUNCTION_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
)
# Pickling a figure advances the first, and garbage collection changes the second.
_VOLATILE_MATPLOTLIB_KEYS = ("_cid_gen", "_parents")
_CACHING_PANDAS_CLASSES = ("ExtensionArray", "ExtensionDtype", "SelectionMixin", "BaseGrouper", "Grouping")


class UnsupportedValueError(Exception):
    """The message is a noun phrase that describes the value, such as "an open file"."""


class _Reference(NamedTuple):
    object_id: int


class ClassState(NamedTuple):
    """A class that a cell defined. It is restored in place, so that its instances keep their type."""

    cell_class: type
    attributes: dict[str, Any]


class _VariablePickler(pickle.Pickler):
    def __init__(self, file: Any, graph: ObjectGraph, nodes: Collection[int], buffer_callback: Any) -> None:
        super().__init__(file, 5, buffer_callback=buffer_callback)
        self._graph, self._nodes = graph, nodes

    def persistent_id(self, value: Any) -> Any:
        value_type = type(value)
        if value_type in ATOMIC_TYPES:
            return None
        if value_type is _Reference:
            return value.object_id
        if issubclass(value_type, type):
            # By name if possible, so that an instance gets the current class of a reloaded module.
            return None if is_importable(value) else id(value)
        if issubclass(value_type, types.ModuleType):
            if sys.modules.get(module_name := value.__name__) is not value:
                raise UnsupportedValueError("a module that cannot be imported")
            return module_name
        if value_type is types.FunctionType and is_importable(value):
            return None
        return self._get_reference(value)

    def _get_reference(self, value: Any) -> int | None:
        """Return the id of `value` if it is pickled as a reference to the kernel's object."""
        raise NotImplementedError

    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if issubclass(value_type, type):
            return NotImplemented
        if value_type is types.FunctionType:
            return NotImplemented if is_importable(value) else _reduce_function(value)
        if value_type is types.CellType:
            return _reduce_cell(value)
        if id(value) in self._graph.kernel_ids:
            raise UnsupportedValueError("a reference to the kernel")
        if description := _describe_resource(value):
            raise UnsupportedValueError(description)
        if is_array(value) and id(value) in self._nodes and (reduction := _reduce_view(value)):
            return reduction
        if reduction := _reduce_polars_value(value):
            return reduction
        try:
            reducer = copyreg.dispatch_table.get(value_type)
            reduction = reducer(value) if reducer else value.__reduce_ex__(5)
        except Exception as error:
            raise UnsupportedValueError(_describe_unpicklable(value)) from error
        if type(reduction) is str and getattr(value, "__module__", None) == "__main__":
            return _get_first_item, ([_Reference(id(value))],)
        return reduction


class DigestPickler(_VariablePickler):
    """Hashes every byte of a value, and the identity of each of its mutable objects."""

    def __init__(self, graph: ObjectGraph, nodes: Collection[int], array_digests: dict[int, Any]) -> None:
        self._hash = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=self._hash.update), graph, nodes, self._hash_buffer)
        self._array_digests = array_digests
        self._root: Any = None
        self.hashed_ids: list[int] = []
        """The nodes that the digest covers."""
        self.module_attributes: dict[int, str] = {}

    def compute_digest(self, value: Any) -> bytes:
        self._root = value
        if not (id(value) in self._graph.plain_roots and self._hash_plain_value(value)):
            self.dump(wrap_variable(value))
        self._hash.update(struct.pack(f"{len(self.hashed_ids)}N", *self.hashed_ids))
        return self._hash.digest()

    def _hash_plain_value(self, value: Any) -> bool:
        """Return False if `value` needs `persistent_id`, whose call for each object takes most of the time."""
        try:
            PlainPickler(types.SimpleNamespace(write=self._hash.update), 5).dump(value)
        except UnsupportedValueError:
            return False
        self._get_reference(value)
        self.hashed_ids = list(self._nodes)
        return True

    def _hash_buffer(self, buffer: pickle.PickleBuffer) -> None:
        self._hash.update(_hash_memory(buffer.raw()))

    def _get_reference(self, value: Any) -> int | None:
        if (value_id := id(value)) in self._nodes:
            self.hashed_ids.append(value_id)
        if value_id in self._graph.module_attributes:
            self.module_attributes[value_id] = self._graph.module_attributes[value_id]
            if value is not self._root or callable(value):
                return value_id
        return value_id if issubclass(type(value), io.IOBase) and value.closed else None

    def reducer_override(self, value: Any) -> Any:
        # Each view includes its whole base, which is hashed once.
        if entry := self._array_digests.get(id(value)):
            return tuple, ((entry[1],),)
        if _has_pandas_base(value, *_CACHING_PANDAS_CLASSES):
            # A read fills this cache. The process is disposable, so the object can be modified.
            getattr(value, "__dict__", {}).pop("_cache", None)
        reduction = super().reducer_override(value)
        if type(reduction) is not tuple:
            return reduction
        if is_array(value) and type(reduction[1][0]) is pickle.PickleBuffer:
            digest = hashlib.sha256(_hash_memory(reduction[1][0].raw()))
            digest.update(repr((reduction[1][1:], value.flags.writeable)).encode())
            self._array_digests[id(value)] = (value, digest.digest())
            return tuple, ((digest.digest(),),)
        if type(value).__module__.startswith("matplotlib.") and reduction[2:] and type(reduction[2]) is dict:
            state = {key: item for key, item in reduction[2].items() if key not in _VOLATILE_MATPLOTLIB_KEYS}
            return (*reduction[:2], state, *reduction[3:])
        return reduction


class RestorePickler(_VariablePickler):
    def __init__(
        self,
        file: Any,
        graph: ObjectGraph,
        nodes: Collection[int],
        live_ids: Container[int],
        write_buffer: Callable[[memoryview], None],
    ) -> None:
        """`live_ids` are the objects that the kernel still has, unchanged."""
        super().__init__(file, graph, nodes, self._handle_buffer)
        self._live_ids, self._write_buffer = live_ids, write_buffer
        self.referenced_ids: set[int] = set()
        self._frame_arrays: dict[int, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if _has_pandas_base(value, "NDFrame"):
            # A pickle lacks the copy-on-write references of pandas, so two frames must not share an array in it.
            arrays = [block.values for block in value._mgr.blocks]
            arrays += [part for array in arrays for part in list_referents(array) if is_array(part)]
            if any(id(array) in self._frame_arrays for array in arrays):
                value = value.copy(deep=True)
            self._frame_arrays.update((id(array), array) for array in arrays)
        return super().reducer_override(value)

    def _handle_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        if not (is_in_band := buffer.raw().nbytes < _MIN_OUT_OF_BAND_BYTES):
            self._write_buffer(buffer.raw())
        return is_in_band

    def _get_reference(self, value: Any) -> int | None:
        if id(value) not in self._live_ids:
            return None
        self.referenced_ids.add(id(value))
        return id(value)


class PlainPickler(pickle.Pickler):
    """Pickles atoms and built-in containers with no call to Python code, and refuses any other object."""

    def reducer_override(self, value: Any) -> Any:
        raise UnsupportedValueError(_describe_unpicklable(value))


class RestoreUnpickler(pickle.Unpickler):
    def __init__(self, data: memoryview, buffers: list[memoryview], live_objects: dict[int, Any]) -> None:
        super().__init__(io.BytesIO(data), buffers=buffers)
        self._live_objects = live_objects

    def persistent_load(self, key: int | str) -> Any:
        if isinstance(key, str):
            __import__(key)
            return sys.modules[key]
        if key not in self._live_objects:
            raise pickle.UnpicklingError("it refers to an object that the kernel no longer has")
        return self._live_objects[key]


def wrap_variable(value: Any) -> Any:
    if not is_cell_class(value):
        return value
    attributes = get_class_attributes(value).items()
    return ClassState(
        value, {name: _Reference(id(item)) if is_descriptor(item) else item for name, item in attributes}
    )


def unwrap_variable(value: Any) -> Any:
    """The inverse of `wrap_variable`. It modifies a class, so it is called only once the restore is certain."""
    if type(value) is not ClassState:
        return value
    current_attributes = get_class_attributes(value.cell_class)
    for name in current_attributes.keys() - value.attributes.keys():
        type.__delattr__(value.cell_class, name)
    for name, item in value.attributes.items():
        if name not in current_attributes or current_attributes[name] is not item:
            type.__setattr__(value.cell_class, name, item)
    return value.cell_class


def _hash_memory(memory: memoryview) -> bytes:
    """Return the concatenated digests of the chunks of `memory`, which are hashed in parallel."""
    if len(memory) <= _HASH_CHUNK_BYTES:
        return hashlib.sha256(memory).digest()
    try:
        # Several times faster, but a kernel without this package may lack it.
        from xxhash import xxh3_128 as create_hash
    except ImportError:
        from hashlib import sha256 as create_hash  # type: ignore[assignment]
    chunks = (memory[start : start + _HASH_CHUNK_BYTES] for start in range(0, len(memory), _HASH_CHUNK_BYTES))
    with ThreadPoolExecutor(_HASH_THREAD_COUNT) as executor:
        return b"".join(digest.digest() for digest in executor.map(create_hash, chunks))


def _has_pandas_base(value: Any, *class_names: str) -> bool:
    return any(
        base.__name__ in class_names and base.__module__.startswith("pandas") for base in type(value).__mro__
    )


def _describe_resource(value: Any) -> str:
    """Describe `value` if it has state outside this process's private memory. A copy would not restore that."""
    value_type = type(value)
    library = str(value_type.__module__).partition(".")[0]
    memory = find_array_base(value)[1] if is_array(value) else value
    if issubclass(type(memory), mmap.mmap) and type(memory) is not RestoredMemory:
        return "a shared memory map"
    if library in ("cupy", "cudf") or (library in ("torch", "jax", "jaxlib") and _is_on_device(value)):
        return "GPU memory"
    if issubclass(value_type, io.IOBase):
        if value_type in (io.BytesIO, io.StringIO):
            return ""
        return "a closed file" if value.closed else "an open file"
    if value_type is weakref.finalize or hasattr(value_type, "__del__"):
        return _describe_unpicklable(value)
    return ""


def _is_on_device(value: Any) -> bool:
    device = getattr(value, "device", None)
    return getattr(device, "type", None) not in (None, "cpu") or getattr(device, "platform", "cpu") != "cpu"


def _describe_unpicklable(value: Any) -> str:
    type_name = type(value).__name__
    if any(word in type_name.lower() for word in ("connection", "socket", "cursor", "client")):
        return "a connection"
    return "a generator" if type_name == "generator" else f"an unpicklable {type_name}"


def _reduce_polars_value(value: Any) -> Any:
    """Polars merges chunks on its thread pool, which a fork lacks, except when it rechunks a single column."""
    if not (polars := sys.modules.get("polars")):
        return None
    if type(value) is getattr(polars, "DataFrame", None) and value.width:
        return type(value), (value.get_columns(),)
    if type(value) is getattr(polars, "Series", None):
        return value.rechunk().__reduce_ex__(5)
    return None


def _reduce_view(array: Any) -> Any:
    """Pickle a view as a position in its base, so that the two still share memory. Return None for other arrays."""
    base = find_array_base(array)[0]
    if base is array or not array.size or not base.flags.forc or array.dtype.kind == "T":
        return None
    offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    layout = (array.shape, array.dtype, offset, array.strides, array.flags.writeable)
    return (
        _build_view,
        (type(array), base, *layout),
        getattr(array, "__dict__", None),
        None,
        None,
        _set_attributes,
    )


def _build_view(
    view_type: type, base: Any, shape: Any, dtype: Any, offset: int, strides: Any, is_writeable: bool
) -> Any:
    numpy = sys.modules["numpy"]
    memory = numpy.asarray(base).ravel("K")
    view = numpy.ndarray(shape, dtype, memory, offset, strides).view(view_type)
    view.flags.writeable = is_writeable and view.flags.writeable
    return view


def _set_attributes(target: Any, attributes: dict[str, Any]) -> None:
    vars(target).update(attributes)


def _reduce_function(function: types.FunctionType) -> Any:
    """Pickle a function by value. Its globals are the live namespace, not a copy."""
    module_name = None
    if function.__globals__ is not get_shell().user_ns:
        module_name = function.__globals__.get("__name__")
        if getattr(sys.modules.get(module_name or ""), "__dict__", None) is not function.__globals__:
            raise UnsupportedValueError("a function with its own globals")
    attributes = {}
    for name in _FUNCTION_ATTRIBUTES:
        with suppress(NameError):  # A deferred annotation may name something that is undefined.
            attributes[name] = getattr(function, name)
    # Later marshal versions depend on reference counts.
    arguments = (marshal.dumps(function.__code__, 2), module_name, function.__closure__)
    return _build_function, arguments, attributes | vars(function), None, None, _assign_attributes


def _build_function(code: bytes, module_name: str | None, closure: Any) -> Any:
    namespace = vars(sys.modules[module_name]) if module_name else get_shell().user_ns
    return types.FunctionType(marshal.loads(code), namespace, closure=closure)


def _assign_attributes(target: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def _reduce_cell(cell: types.CellType) -> Any:
    try:
        return _build_cell, (), {"cell_contents": cell.cell_contents}, None, None, _assign_attributes
    except ValueError:
        return _build_cell, ()


def _build_cell() -> types.CellType:
    return types.CellType()


def _get_first_item(items: list[Any]) -> Any:
    return items[0]
