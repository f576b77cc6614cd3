"""The parameters of the requests that the server sends to a browser tab about its open documents."""

from jupyter_agent.protocol.base import FrozenModel


class DocumentParams(FrozenModel):
    name: str
    """The server path of the document, as the tab reported it."""


class SnapshotParams(DocumentParams):
    cached_revisions: list[int]
    """The cell revisions that the server has cached."""
    cell_ids: list[str] | None = None
    """If set, the snapshot has only these cells, each with its outputs."""


class EditUnsavedParams(DocumentParams):
    expected: str
    text: str


class RunCellsParams(DocumentParams):
    ids: list[str]


class IsRunAllParams(DocumentParams):
    id: str


class CatchUpParams(FrozenModel):
    names: list[str]
    """The server paths of the open documents that changed on disk."""
