import json
import random
import tracemalloc

import pytest

from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.document_interface import CellEdit
from jupyter_agent.workspace.notebook import json_reader, notebook_json
from jupyter_agent.workspace.notebook.document import parse_notebook
from jupyter_agent.workspace.notebook.json_editor import apply_cell_edits
from jupyter_agent.workspace.notebook.notebook_json import parse_notebook_json, read_notebook_bytes
from tests.support.project import build_printing_cell

SCALARS = [None, True, 12345, -1.5e30, 1e-07, "", 'a"\\\n', "]},", "é漢😀"]


@pytest.fixture
def use_small_limits(monkeypatch):
    monkeypatch.setattr(json_reader, "WINDOW_BYTES", 5)
    monkeypatch.setattr(notebook_json, "MIN_DEFERRED_CELL_BYTES", 0)


def generate_cell(generator):
    outputs = [{"output_type": "stream", "text": generator.choices(SCALARS, k=2)}] * generator.randint(0, 2)
    cell = {"source": generator.choice(["a", "b", ["é"]]), "outputs": outputs}
    return generator.choice([cell, cell, cell, cell | {"outputs": [1]}, generator.choice(SCALARS)])


def serialize_cells(generator, cells):
    content = {"a": generator.choice(SCALARS), "cells": cells, "z": generator.choice(SCALARS)}
    options = {"indent": generator.choice([1, 1, 1, None]), "ensure_ascii": generator.random() < 0.2}
    return generator.choice([b"", b" ", b"\xef\xbb\xbf"]) + json.dumps(content, **options).encode()


def parse_or_none(parse, data):
    try:
        return json.dumps(parse(data), default=list)
    except ValueError:
        return None


@pytest.mark.usefixtures("use_small_limits")
def test_each_version_of_a_notebook_is_parsed_as_by_json_loads():
    generator, cells = random.Random(0), []
    for _ in range(500):
        index = generator.randint(0, len(cells))
        cells[index : index + generator.randint(0, 2)] = [generate_cell(generator)] * generator.randint(0, 2)
        del cells[8:]
        data = serialize_cells(generator, cells)

        assert parse_notebook_json(data).content == json.loads(data)


@pytest.mark.usefixtures("use_small_limits")
def test_corrupt_bytes_are_rejected_exactly_if_json_loads_rejects_them():
    generator = random.Random(0)
    for _ in range(2000):
        data = serialize_cells(generator, [generate_cell(generator) for _ in range(generator.randint(0, 2))])
        index = generator.randrange(len(data) + 1)
        inserted_bytes = generator.choice(
            [b"", b",", b":", b"]", b"}", b"[", b'"', b"1", b"\xff", b',"cells":1']
        )
        data = data[:index] + inserted_bytes + data[index + generator.choice([0, 1, 1, 1000]) :]

        assert parse_or_none(lambda data: parse_notebook_json(data).content, data) == parse_or_none(
            lambda data: json.loads(data.decode("utf-8-sig")), data
        ), data


@pytest.mark.usefixtures("use_small_limits")
def test_syntax_error_has_its_line_number_in_the_file():
    with pytest.raises(AgentError, match="line 4 column 7"):
        parse_notebook(b'{"cells": [\n{},\n{},\n{"a": ?}]}', "a.ipynb")


def test_deep_nesting_in_outputs_is_rejected():
    with pytest.raises(AgentError, match="levels deep"):
        parse_notebook(b'{"cells": [{"outputs": [{"a": %b}]}]}' % (b"[" * 196 + b"]" * 196), "a.ipynb")


def test_edit_of_a_large_notebook_allocates_one_copy(tmp_path):
    cells = [build_printing_cell(f"x = {index}", ["line\n"] * 10 + ["x" * 100_000]) for index in range(100)]
    path = tmp_path / "a.ipynb"
    path.write_text(json.dumps({"cells": cells}))
    parse_notebook(path.read_bytes(), path.name)

    tracemalloc.start()
    try:
        data = read_notebook_bytes(path, path.name, 10**8)
        new_data = apply_cell_edits(data, [CellEdit(kind="set_source", index=5, source="y")], path.name)
        notebook = parse_notebook(new_data, path.name)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak_bytes < 1.5 * len(data)
    assert [cell.to_nbformat() for cell in notebook.cells] == json.loads(new_data)["cells"]


def test_change_of_equal_size_is_read(tmp_path):
    path = tmp_path / "a.ipynb"
    parse_notebook(b'{"cells": [{"source": "a"}]}', path.name)
    path.write_bytes(b'{"cells": [{"source": "b"}]}')

    assert parse_notebook(read_notebook_bytes(path, path.name, 100), path.name).cells[0].source == "b"
