"""Cell outputs that are parsed, or fetched from the browser, only when they are read."""

from collections.abc import Iterator, Sequence
from typing import Any

from jupyter_agent.workspace.notebook.json_reader import Fragment, parse_fragment

OMITTED_TYPES_KEY = "omitted_output_types"
"""Replaces `outputs` in a live cell that the browser sent without them."""


class DeferredOutputs(Sequence[dict[str, Any]]):
    """The length and `types` are always known.

    The outputs are parsed from `cell_json` on each use. Without it they are *omitted*: only the browser has them, and
    `Project.load_outputs` has to be awaited first.
    """

    def __init__(self, types: list[Any], cell_json: Fragment | None = None) -> None:
        self.types, self.cell_json = types, cell_json

    def __len__(self) -> int:
        return len(self.types)

    def __getitem__(self, index: Any) -> Any:
        return self._parse_outputs()[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._parse_outputs())

    def __reversed__(self) -> Iterator[dict[str, Any]]:
        return iter(self._parse_outputs()[::-1])

    def __eq__(self, other: object) -> bool:
        if self.cell_json is None or not isinstance(other, list | DeferredOutputs) or are_omitted(other):
            return self is other
        return len(self) == len(other) and list(self) == list(other)

    def _parse_outputs(self) -> list[dict[str, Any]]:
        if self.cell_json is None:
            raise RuntimeError(
                "The outputs of a live cell were read before Project.load_outputs fetched them."
            )
        outputs: list[dict[str, Any]] = parse_fragment(self.cell_json)["outputs"]
        return outputs


def are_omitted(outputs: Sequence[dict[str, Any]]) -> bool:
    return isinstance(outputs, DeferredOutputs) and outputs.cell_json is None


def list_output_types(outputs: Sequence[dict[str, Any]]) -> list[Any]:
    if isinstance(outputs, DeferredOutputs):
        return outputs.types
    return [output.get("output_type") for output in outputs]
