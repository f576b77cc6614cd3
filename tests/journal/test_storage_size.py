"""The journal grows with the edits, not with the size of the edited files."""

import base64
import json
import random
from contextlib import closing

import pytest

from jupyter_agent import Agent, AgentError
from jupyter_agent.journal import audit, blobs
from jupyter_agent.journal.store import Journal, get_journal_path
from tests.support.endpoint import call_tool
from tests.support.project import build_code_cell, request_proposal, serialize_notebook

pytestmark = pytest.mark.usefixtures("no_checks")

CELL_COUNT = 50
MEGABYTE = 1_000_000


def build_output(kind, size, generator):
    if kind == "images":
        image = base64.b64encode(generator.randbytes(size * 3 // 4)).decode()
        return {"output_type": "display_data", "data": {"image/png": image}, "metadata": {}}
    lines = [f"step {index if kind == 'counters' else 0:07} is done\n" for index in range(size // 32)]
    return {"output_type": "stream", "name": "stdout", "text": lines}


def build_notebook(kind, size, minified=False):
    generator = random.Random(5)
    cells = [
        build_code_cell(f"value_{index} = 0", 1, [build_output(kind, size // CELL_COUNT, generator)])
        for index in range(CELL_COUNT)
    ]
    text = serialize_notebook(cells)
    return (json.dumps(json.loads(text), separators=(",", ":")) if minified else text).encode()


def get_journal_size(project):
    return get_journal_path(project.root).stat().st_size


@pytest.mark.parametrize(
    ("size", "edit_count"),
    [
        (2 * MEGABYTE, 5),
        pytest.param(20 * MEGABYTE, 2, marks=pytest.mark.slow),
        pytest.param(5 * MEGABYTE, 25, marks=pytest.mark.slow),
    ],
)
def test_edits_to_a_closed_notebook_share_its_storage(project, agent, model, size, edit_count):
    original_data = build_notebook("images", size)
    project.write_file("large.ipynb", original_data)

    for index in range(edit_count):
        edit_call = call_tool(
            "edit_cell", notebook="large.ipynb", cell=f"c{index + 1}", new=f"value = {10**index}"
        )
        agent.approve(request_proposal(agent, model, edit_call).id)

    assert get_journal_size(project) < 1.5 * size
    for proposal_id in agent.applied():
        agent.undo(proposal_id)
    assert (project.root / "large.ipynb").read_bytes() == original_data


@pytest.mark.parametrize("minified", [False, True])
@pytest.mark.parametrize("kind", ["images", "counters", "repeated lines"])
def test_edits_that_shift_offsets_add_few_chunks(project, kind, minified):
    data = build_notebook(kind, 4 * MEGABYTE, minified)

    with closing(Journal(project.root)) as journal:
        versions = {journal.put_blob(data): data}
        initial_size = get_journal_size(project)
        for index in range(0, CELL_COUNT, 10):
            data = data.replace(b"value_%d = 0" % index, b"value = " + b"1" * (index + 7))
            versions[journal.put_blob(data)] = data

        assert get_journal_size(project) - initial_size < 5 * 150_000
        assert [
            blob_digest
            for blob_digest, version in versions.items()
            if journal.get_blob(blob_digest) != version
        ] == []


def test_patches_of_a_file_with_one_long_line_share_storage(project, agent, model):
    generator = random.Random(5)
    project.write_file(
        "data.json", json.dumps({f"column_{index}": generator.random() for index in range(5000)})
    )
    journal_sizes = []

    for index in range(4):
        edit_call = call_tool(
            "edit_file", path="data.json", old=f'"column_{index}"', new=f'"renamed_{index}"'
        )
        agent.approve(request_proposal(agent, model, edit_call).id)
        journal_sizes.append(get_journal_size(project))

    assert journal_sizes[-1] - journal_sizes[0] < len(project.read_text("data.json"))
    with closing(Journal(project.root)) as journal:
        audit.prune_conversations(journal, 1)
        patches = [json.loads(line).get("patch", "") for line in audit.export_events(journal)]
    assert sum(project.read_text("data.json") in patch for patch in patches) == 1


def test_versions_of_a_huge_blob_share_their_chunks(project, monkeypatch):
    monkeypatch.setattr(blobs, "HUGE_BLOB_SIZE", MEGABYTE)
    data = random.Random(0).randbytes(10 * MEGABYTE)
    versions = [data, data[:MEGABYTE] + b"inserted" * 20 + data[MEGABYTE:]]

    with closing(Journal(project.root)) as journal:
        digests = [journal.put_blob(version) for version in versions]

        assert [journal.get_blob(digest) for digest in digests] == versions
        assert get_journal_size(project) < 11 * MEGABYTE


@pytest.mark.parametrize("size", [0, 1, 2048, 2049, 8192, 8193, (1 << 20) - 1, 1 << 20])
def test_blob_of_any_size_reads_back(project, size):
    with closing(Journal(project.root)) as journal:
        for data in (bytes(size), b"\xff" * size, random.Random(size).randbytes(size)):
            assert journal.get_blob(journal.put_blob(data)) == data


def test_prune_frees_only_the_chunks_that_nothing_references(project):
    generator = random.Random(5)
    shared_bytes, unshared_bytes = generator.randbytes(MEGABYTE), generator.randbytes(MEGABYTE)

    with closing(Journal(project.root)) as journal:
        unreferenced_digest = journal.put_blob(shared_bytes + unshared_bytes)
        referenced_digest = journal.put_blob(b"prefix" + shared_bytes + b"suffix" * 10_000)
        journal.set_metadata("reads:active", {"data.bin": referenced_digest})
        audit.prune_conversations(journal, 0)

        assert journal.get_blob(referenced_digest) == b"prefix" + shared_bytes + b"suffix" * 10_000
        assert get_journal_size(project) < 1.3 * MEGABYTE
        with pytest.raises(AgentError, match="missing"):
            journal.get_blob(unreferenced_digest)


def test_prune_deletes_read_versions_of_idle_conversation(project):
    with Agent(project.root) as agent:
        conversation_id = agent.events()[0].conversation

    with closing(Journal(project.root)) as journal:
        journal.set_metadata(f"reads:{conversation_id}", {"a.py": journal.put_blob(b"text that was read")})
        audit.prune_conversations(journal, 0)

        assert journal.get_metadata(f"reads:{conversation_id}") is None
    assert b"text that was read" not in journal.path.read_bytes()
