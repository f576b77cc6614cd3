import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.notebook.document import (
    build_notebook,
    create_cell,
    parse_notebook,
)
from jupyter_agent.workspace.notebook.notebook_json import MAX_NESTING_DEPTH

SAMPLE_PATHS = sorted((Path(__file__).parents[3] / "shared" / "notebooks").glob("*.ipynb"))
MINIMAL = json.dumps(
    {
        "cells": [create_cell("code", "x = 'é'\ny = 2", False)],
        "metadata": {},
        "nbformat": 4,
        "nbformat_minor": 4,
    },
    indent=1,
    ensure_ascii=False,
).encode()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("sample_path", SAMPLE_PATHS, ids=lambda path: path.name)
def test_sample_notebooks_parse_like_nbformat(sample_path):
    expected = nbformat.convert(nbformat.reader.reads(sample_path.read_text(encoding="utf-8")), 4)

    notebook = parse_notebook(sample_path.read_bytes(), sample_path.name)

    assert [(cell.type, cell.source) for cell in notebook.cells] == [
        (cell.cell_type, cell.get("source", "")) for cell in expected.cells
    ]


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbf" + MINIMAL, MINIMAL.replace(b"\n", b"\r\n"), b"\n" + MINIMAL + b"\n\n"]
)
def test_bom_and_whitespace_do_not_affect_parsing(data):
    assert parse_notebook(data, "a.ipynb") == parse_notebook(MINIMAL, "a.ipynb")


@pytest.mark.parametrize("data", [b"", b"\n", b"\xef\xbb\xbf"])
def test_empty_file_has_no_cells(data):
    assert parse_notebook(data, "a.ipynb").cells == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (MINIMAL[:-20], "not valid JSON"),
        (
            MINIMAL.replace(b' "metadata"', b'\n<<<<<<< HEAD\n "metadata"', 1),
            "merge conflict markers at line 7",
        ),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (MINIMAL.decode().encode("utf-16"), "UTF-8"),
        (b"[]", "not a JSON object"),
        (b'{"nbformat": 4}', "no list of cells"),
        (b'{"cells": [3]}', "cell number 1"),
        (b'{"nbformat": 3, "worksheets": 1}', "format 3"),
        (b"[" * 100_000, f"{MAX_NESTING_DEPTH} levels"),
        (
            b'{"cells": [], "a": ' + b"[" * MAX_NESTING_DEPTH + b"]" * MAX_NESTING_DEPTH + b"}",
            f"{MAX_NESTING_DEPTH} levels",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_raises_one_line_error(data, cause):
    with pytest.raises(AgentError, match=cause) as error_info:
        parse_notebook(data, "a.ipynb")
    assert "a.ipynb" in str(error_info.value)
    assert "\n" not in str(error_info.value)


def test_nesting_up_to_the_limit_is_read():
    depth = MAX_NESTING_DEPTH - 1
    assert parse_notebook(b'{"cells": [], "a": ' + b"[" * depth + b"]" * depth + b"}", "a").cells == []


def test_format_3_is_converted_without_generated_ids():
    cell = {"cell_type": "code", "input": ["a = 1\n", "a"], "prompt_number": 2, "outputs": [], "metadata": {}}
    legacy_content = {"nbformat": 3, "nbformat_minor": 0, "metadata": {}, "worksheets": [{"cells": [cell]}]}

    notebook = parse_notebook(json.dumps(legacy_content).encode(), "old.ipynb")

    assert notebook.version == (3, 0)
    assert [(cell.id, cell.source, cell.execution_count) for cell in notebook.cells] == [
        (None, "a = 1\na", 2)
    ]


@pytest.mark.parametrize(
    ("metadata", "language"),
    [
        (None, "python"),
        ({"kernelspec": {"language": "R"}}, "r"),
        ({"kernelspec": {"name": "ir"}}, "r"),
        ({"kernelspec": None, "language_info": {"name": "julia"}}, "julia"),
        ({"kernelspec": {"language": "python3"}}, "python"),
    ],
)
def test_language_is_read_from_metadata(metadata, language):
    assert build_notebook({"cells": [], "metadata": metadata}, "a", "live").language == language


def test_integral_floats_parse_as_integers():
    notebook = parse_notebook(b'{"cells": [{"execution_count": 3.0}], "nbformat_minor": 5.0}', "a")
    assert (notebook.version, notebook.cells[0].execution_count) == ((4, 5), 3)


def test_malformed_fields_are_tolerated():
    raw_cell = {"id": 7, "source": None, "execution_count": "*", "outputs": [None, {}]}
    (cell,) = build_notebook({"cells": [raw_cell]}, "a", "live").cells
    assert (cell.id, cell.source, cell.execution_count, cell.outputs, cell.raw) == (
        None,
        "",
        None,
        [{}],
        raw_cell,
    )


def test_reading_and_editing_do_not_import_nbformat():
    script = (
        "import sys; from jupyter_agent.workspace.notebook.json_editor import *;"
        f"apply_cell_edits({MINIMAL!r}, [CellEdit(kind='insert', index=0, cell=create_cell('code', '1', True))], 'a');"
        "sys.exit('nbformat' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
