"""Find the mutable objects that a variable refers to, without calling any of their methods.

Types are tested with `type()`, since `isinstance` reads `__class__`, which a lazy proxy computes.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import functools
import gc
import itertools
import pathlib
import re
import sys
import types
import weakref
from contextlib import suppress
from typing import Any

ATOMIC_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_PLAIN_TYPES = frozenset({dict, list, set, tuple, frozenset})
_HIDDEN_NAME_PATTERN = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[iod]h|_exit_code|__\w+__")
_LEAF_TYPES = (
    type,
    types.ModuleType,
    types.CodeType,
    weakref.ref,
    enum.Enum,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    datetime.tzinfo,
    decimal.Decimal,
    pathlib.PurePath,
    re.Pattern,
)
_LIBRARY_LEAF_TYPES = (("numpy", "dtype"), ("numpy", "generic"), ("pandas", "ExtensionDtype"))
_IMMUTABLE_CONTAINER_TYPES = (tuple, frozenset, slice, types.MethodType, types.BuiltinFunctionType)
# These libraries share internals (copy-on-write blocks, indexes, fonts) between objects that behave as independent.
_PUBLIC_CLASS_BY_LIBRARY = {"pandas": "NDFrame", "matplotlib": "Artist"}


def get_shell() -> Any:
    return sys.modules["IPython"].get_ipython()


def list_variables() -> dict[str, Any]:
    """Return the user's variables, without IPython's own names and its output history."""
    shell, missing = get_shell(), object()
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if type(name) is str
        and not _HIDDEN_NAME_PATTERN.fullmatch(name)
        and shell.user_ns_hidden.get(name, missing) is not value
    }


def is_importable(value: Any) -> bool:
    """Whether a module other than `__main__` has the class or function `value` under its own name."""
    with suppress(Exception):
        module = sys.modules[value.__module__]
        return value.__module__ != "__main__" and value is functools.reduce(
            lambda parent, name: vars(parent)[name], value.__qualname__.split("."), module
        )
    return False


def is_cell_class(value: Any) -> bool:
    return issubclass(type(value), type) and vars(value).get("__module__") == "__main__"


def get_class_attributes(cell_class: type) -> dict[str, Any]:
    """Return the attributes that code assigns, without those that Python, `abc` and `enum` maintain."""
    return {
        name: value
        for name, value in vars(cell_class).items()
        if not (name.startswith("_") and name.endswith("_")) and not name.startswith("_abc_")
    }


def is_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__get__")


def collect_definitions() -> dict[int, Any]:
    """Return, by id, the objects that are restored by identity. The kernel keeps them alive for that."""
    definitions: dict[int, Any] = {}
    # A kernel has over ten thousand classes and the user is waiting, so each level is visited by loops in C.
    level: dict[int, type] = {id(object): object}
    while level:
        definitions.update(level)
        subclasses: list[type] = list(itertools.chain.from_iterable(map(type.__subclasses__, level.values())))
        level = dict(zip(map(id, subclasses), subclasses))  # noqa: B905
    for value in list_variables().values():
        if is_cell_class(value):
            definitions.update((id(item), item) for item in vars(value).values() if is_descriptor(item))
        # These pickle as a name in `__main__`, which the run may rebind.
        if type(value) is functools._lru_cache_wrapper or type(value).__module__ == "typing":
            definitions[id(value)] = value
    return definitions


def is_array(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("numpy"), "ndarray", ()))


def find_array_base(array: Any) -> tuple[Any, Any]:
    """Return the outermost array that `array` is a view of, and the object that provides that array's memory."""
    base = array
    while True:
        if is_array(base):
            array, base = base, sys.modules["numpy"].ndarray.base.__get__(base)
        elif type(base) is memoryview:
            base = base.obj
        elif type(base).__name__ == "DummyArray":  # The result of `as_strided` has this as its base.
            base = base.base
        else:
            return array, base


class ObjectGraph:
    def __init__(self) -> None:
        shell = get_shell()
        self.kernel_ids = {id(shell), id(shell.user_ns), id(getattr(shell, "kernel", shell))}
        self.module_attributes: dict[int, str] = {}
        """By id, the name of the module that holds each object."""
        for module_name, module in list(sys.modules.items()):
            if issubclass(type(module), types.ModuleType):
                namespace = object.__getattribute__(module, "__dict__")
                self.kernel_ids.add(id(namespace))
                # These three hold the user's own values, such as the last result.
                if module_name not in ("builtins", "sys") and namespace is not shell.user_ns:
                    attribute_ids = map(id, list(namespace.values()))
                    self.module_attributes.update(dict.fromkeys(attribute_ids, module_name))
        self.plain_roots: dict[int, Any] = {}
        """By id, the roots in which `find_nodes` found only atoms and built-in containers that no module holds."""
        self._type_traits: dict[int, tuple[bool, bool, bool]] = {}

    def find_nodes(self, root: Any) -> dict[int, Any]:
        """Return, by id, the mutable objects that `root` reaches and that another variable could share."""
        if is_cell_class(root):
            root = tuple(value for value in get_class_attributes(root).values() if not is_descriptor(value))
        elif type(root) is types.FunctionType and is_importable(root):
            return {}
        nodes: dict[int, Any] = {}
        visited_ids: tuple[set[int], set[int]] = set(), set()
        is_plain = type(root) in _PLAIN_TYPES
        # Breadth first, so that loops in C handle the built-in containers. The index is `is_internal`.
        levels: tuple[list[Any], list[Any]] = [root], []
        while any(levels):
            current_levels, levels = levels, ([], [])
            for is_internal, level in enumerate(current_levels):
                values = {id(value): value for value in level if type(value) not in ATOMIC_TYPES}
                for value_id in values.keys() & visited_ids[is_internal]:
                    del values[value_id]
                visited_ids[is_internal].update(values)
                module_ids = (values.keys() & self.module_attributes.keys()) - {id(root), id(())}
                for value_id in module_ids | (values.keys() & self.kernel_ids):
                    del values[value_id]
                    is_plain = False
                value_types = set(map(type, values.values()))
                if not value_types <= _PLAIN_TYPES:
                    is_plain = False
                    for value in [value for value in values.values() if type(value) not in _PLAIN_TYPES]:
                        self._visit_object(values.pop(id(value)), bool(is_internal), nodes, levels)
                levels[is_internal].extend(gc.get_referents(*values.values()))
                if not value_types.isdisjoint(_IMMUTABLE_CONTAINER_TYPES):
                    values = {
                        key: value for key, value in values.items() if type(value) not in (tuple, frozenset)
                    }
                if not is_internal:
                    nodes.update(values)
        if is_plain:
            self.plain_roots[id(root)] = root
        return nodes

    def _visit_object(
        self, value: Any, is_internal: bool, nodes: dict[int, Any], levels: tuple[list[Any], list[Any]]
    ) -> None:
        """Add `value` to `nodes` if it is one, and its referents to `levels`."""
        is_leaf, is_public, hides_internals = self._get_type_traits(type(value))
        if is_leaf:
            return
        is_internal = is_internal and not is_public
        if not is_internal and type(value) not in _IMMUTABLE_CONTAINER_TYPES:
            nodes[id(value)] = value
        referents = list_referents(value)
        if is_array(value):
            referents.append(find_array_base(value)[0])
            levels[False].extend(_list_array_items(value))
        levels[is_internal or hides_internals].extend(referents)

    def _get_type_traits(self, value_type: type) -> tuple[bool, bool, bool]:
        """Return whether instances are leaves, are nodes even inside a library's object, and hide their internals."""
        if (traits := self._type_traits.get(id(value_type))) is None:
            names = [(str(base.__module__).partition(".")[0], base.__name__) for base in value_type.__mro__]
            traits = self._type_traits[id(value_type)] = (
                issubclass(value_type, _LEAF_TYPES) or any(name in _LIBRARY_LEAF_TYPES for name in names),
                is_cell_class(value_type) or any(name in _PUBLIC_CLASS_BY_LIBRARY.items() for name in names),
                any(library in _PUBLIC_CLASS_BY_LIBRARY for library, _ in names),
            )
        return traits


def _list_array_items(array: Any) -> Any:
    plain_array = sys.modules["numpy"].ndarray.view(array, sys.modules["numpy"].ndarray)
    return plain_array.flat if plain_array.dtype.kind == "O" else ()


def list_referents(value: Any) -> list[Any]:
    """An instance's `__dict__` is replaced by its values, since Python creates that dictionary lazily."""
    if type(value).__dictoffset__:
        with suppress(Exception):
            attributes = object.__getattribute__(value, "__dict__")
            return [
                *dict.values(attributes),
                *(item for item in gc.get_referents(value) if item is not attributes),
            ]
    return gc.get_referents(value)
