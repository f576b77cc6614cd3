"""The work that a snapshot does on request. It runs in a disposable worker, so the snapshot itself never changes."""

from __future__ import annotations

import io
import socket
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from jupyter_agent.checkpoints.injected.channel import BufferLocation, SegmentWriter
from jupyter_agent.checkpoints.injected.object_graph import ObjectGraph, list_variables
from jupyter_agent.checkpoints.injected.pickling import (
    DigestPickler,
    PlainPickler,
    RestorePickler,
    UnsupportedValueError,
    wrap_variable,
)
from jupyter_agent.checkpoints.injected.written_files import list_written_files


class TaskFailure(NamedTuple):
    reason: str


class Fingerprint(NamedTuple):
    digest: bytes
    value_id: int
    module_attributes: dict[int, str]
    """By the id of each part of the value that a module also holds, the name of that module."""


class PickledGroup(NamedTuple):
    data: BufferLocation
    buffers: list[BufferLocation]
    referenced_variables: list[str]
    """The unchanged variables that hold objects which the pickle refers to by id."""


class TaskRunner:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._variables = list_variables()
        self._nodes_by_name: dict[str, dict[int, Any]] = {}
        self._array_digests: dict[int, Any] = {}

    @cached_property
    def _graph(self) -> ObjectGraph:
        return ObjectGraph()

    def run_task(self, method_name: str, *arguments: Any) -> Any:
        try:
            return getattr(self, method_name)(*arguments)
        except UnsupportedValueError as error:
            return TaskFailure(str(error))
        except BaseException as error:
            # The message is omitted, since it may quote a value.
            return TaskFailure(f"{type(error).__name__} while pickling")

    list_written_files = staticmethod(list_written_files)

    def find_links(self) -> set[tuple[str, str]]:
        """Return pairs of variables that share a mutable object, enough to connect all that do."""
        holder_by_node_id: dict[int, str] = {}
        links = set()
        # The largest variable is last, so that its nodes need no entries.
        names = sorted(self._variables, key=lambda name: len(self._get_nodes(name)))
        for name in names:
            node_ids = self._get_nodes(name).keys()
            links |= {(holder_by_node_id[key], name) for key in node_ids & holder_by_node_id.keys()}
            if name != names[-1]:
                holder_by_node_id.update(dict.fromkeys(node_ids, name))
        return links

    def compute_fingerprint(self, name: str) -> Fingerprint:
        value, pickler = self._variables[name], self._create_digest_pickler(name)
        try:
            digest = pickler.compute_digest(value)
        except Exception:
            if id(value) not in pickler.module_attributes:
                raise
            # A module's own object, such as `os.environ`, is then compared by identity.
            digest = str(id(value)).encode()
        return Fingerprint(digest, id(value), pickler.module_attributes)

    def pickle_group(
        self, names: list[str], unchanged_names: list[str], module_attribute_ids: set[int]
    ) -> PickledGroup:
        """Pickle `names` together, which preserves the references between them."""
        writer, values = (
            SegmentWriter(self._connection),
            {name: wrap_variable(self._variables[name]) for name in names},
        )
        if not unchanged_names and not module_attribute_ids:
            with suppress(UnsupportedValueError):
                PlainPickler(file := io.BytesIO(), 5).dump(values)
                data_location = writer.write_buffer(file.getbuffer())
                writer.flush()
                return PickledGroup(data_location, [], [])
        holder_by_node_id: dict[int, str] = {}
        for name in unchanged_names:
            # Only the objects that the digest covers are known to be unchanged.
            pickler = self._create_digest_pickler(name)
            pickler.compute_digest(self._variables[name])
            holder_by_node_id.update(dict.fromkeys(pickler.hashed_ids, name))
        file, buffers = io.BytesIO(), []
        restore_pickler = RestorePickler(
            file,
            self._graph,
            {node_id for name in names for node_id in self._get_nodes(name)},
            holder_by_node_id.keys() | module_attribute_ids,
            lambda data: buffers.append(writer.write_buffer(data)),
        )
        restore_pickler.dump(values)
        data_location = writer.write_buffer(file.getbuffer())
        writer.flush()
        referenced_ids = restore_pickler.referenced_ids & holder_by_node_id.keys()
        return PickledGroup(data_location, buffers, list({holder_by_node_id[key] for key in referenced_ids}))

    def _create_digest_pickler(self, name: str) -> DigestPickler:
        return DigestPickler(self._graph, self._get_nodes(name), self._array_digests)

    def _get_nodes(self, name: str) -> dict[int, Any]:
        if name not in self._nodes_by_name:
            self._nodes_by_name[name] = self._graph.find_nodes(self._variables[name])
        return self._nodes_by_name[name]
