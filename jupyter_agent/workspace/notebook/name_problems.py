"""Finds the names that would raise NameError in a run from top to bottom, without running anything."""

import builtins
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from jupyter_agent.workspace.notebook.dataflow import STAR_IMPORT, add_function_globals
from jupyter_agent.workspace.notebook.document import Cell
from jupyter_agent.workspace.notebook.scope_analysis import analyze_source
from jupyter_agent.workspace.notebook.syntax import has_python_body, parse_cell, split_magics

# IPython defines the first row, and Spark, Databricks and Synapse kernels define the second.
PREDEFINED_NAMES = frozenset(dir(builtins)) | {
    *("In", "Out", "display", "exit", "get_ipython", "quit", "__builtins__", "__IPYTHON__"),
    *("dbutils", "displayHTML", "mssparkutils", "sc", "spark", "sqlContext"),
}
_HISTORY_NAME = re.compile(r"_{1,3}|_i{1,3}|_i?\d+|_[dio]h|_exit_code")
_DYNAMIC_BINDING = re.compile(
    r"^\s*%?(?:run|pylab|load|macro)\s+[^\s=(]|^\s*%(?:pylab|store\s+-r\s*$)|\b(?:exec|globals|locals|vars)\(|\buser_ns\b",
    re.MULTILINE,
)
_COMPOUND_STATEMENT = re.compile(r"^\s*(?:if|for|while|match|try|global)\b", re.MULTILINE)
_MAGIC_LINE = re.compile(r"^\s*%(?!%?(?:time|timeit|agent)\b).*", re.MULTILINE)


@dataclass(frozen=True)
class NameProblem:
    cell: str
    name: str
    defining_cell: str | None
    """The first later cell that defines `name`, or None if no cell does."""

    def format_message(self) -> str:
        if self.defining_cell:
            return f"{self.cell} uses {self.name} before {self.defining_cell} defines it"
        return f"{self.cell} uses {self.name}, which no other cell defines"


def find_name_problems(cells: Sequence[Cell]) -> list[NameProblem]:
    """Return the first problem of each name. The search ends at a cell that can bind any name, such as `%run`."""
    code_cells = [cell for cell in cells if cell.type == "code"]
    defining_cells: dict[str, list[str]] = defaultdict(list)
    for cell in code_cells:
        for name in analyze_source(cell.source).binds:
            defining_cells[name].append(cell.handle)
    known_names, problems = set(PREDEFINED_NAMES), []
    functions: dict[str, frozenset[str]] = {}
    for cell in code_cells:
        if STAR_IMPORT.search(cell.source) or _DYNAMIC_BINDING.search(cell.source):
            break
        usage = analyze_source(cell.source)
        functions.update(usage.functions)
        # A magic can bind a name that it mentions, as `%%sql result <<` and `%%R -o frame` do.
        known_names |= _list_opaque_words(cell.source)
        # A branch or a loop may have bound a name before the cell reads it. A first `x = x + 1` cannot.
        self_references = set() if _COMPOUND_STATEMENT.search(cell.source) else usage.requires & usage.binds
        required_names = (add_function_globals(usage.requires, functions) - usage.binds) | self_references
        if "NameError" not in cell.source:
            problems += [
                NameProblem(cell.handle, name, next(filter(cell.handle.__ne__, defining_cells[name]), None))
                for name in sorted(required_names - known_names)
                if not _HISTORY_NAME.fullmatch(name)
            ]
        known_names |= required_names | usage.binds
    return problems


@lru_cache(maxsize=8192)
def _list_opaque_words(source: str) -> frozenset[str]:
    """Return the words on the magic lines of `source`, or all its words if it is Python that does not parse."""
    magics, body = split_magics(source)
    # A cell that uses a name has been parsed.
    usage = analyze_source(source)
    has_names = bool(not magics and (usage.uses or usage.binds))
    is_invalid = not has_names and has_python_body(magics) and parse_cell(body) is None
    return frozenset(re.findall(r"\w+", source if is_invalid else " ".join(_MAGIC_LINE.findall(source))))
