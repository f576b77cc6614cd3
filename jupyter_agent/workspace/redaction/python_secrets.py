"""What Python's syntax says about secrets: which assignments hold no literal, and which outputs show a secret."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TypeGuard

from jupyter_agent.workspace.notebook.document import Cell, get_nested_value, join_text
from jupyter_agent.workspace.notebook.syntax import has_python_body, parse_cell, split_magics
from jupyter_agent.workspace.redaction.labels import classify_label, mixes_letters_and_digits

# Parsing is slow, so only source that matches one of these is parsed.
_LABELED_REFERENCE = re.compile(r"(?i)(?:pass|pw|secret|key|token)\w{0,30}+ ?= ?[a-z_][\w\[\]]*+(?![(.])")
_SECRET_SOURCE = re.compile(r"getpass|askpass|get_password|get_secret|secrets\.get|userdata\.get")
_SECRET_FUNCTION = re.compile(rf"(?:\w+\.)*(?:{_SECRET_SOURCE.pattern})")
# A front end appends the prompt of getpass() and these dots to the cell's output.
_PROMPT_ECHO = "········"
_WILDCARD = ".*?"
_SECRET_GROUP = "(.+)"
# Backtracking grows exponentially with the number of fields in a printed line.
MAX_FIELDS = 3
MAX_LINE_LENGTH = 500


def find_reference_assignments(source: str) -> set[str]:
    """Statements such as `password = user_input`, whose value would be a literal in an INI file."""
    if not _LABELED_REFERENCE.search(source) or not (tree := _parse_source(source)):
        return set()
    bound_names = {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    statements = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Name | ast.Subscript):
            target, value = ast.unparse(node.targets[-1]), ast.unparse(node.value)
            # `password = Winter2024` is a literal whose quotes were forgotten, unless that name is assigned.
            is_unquoted_literal = (
                value.isalnum() and mixes_letters_and_digits(value) and value not in bound_names
            )
            if classify_label(target) and not is_unquoted_literal:
                statements |= {f"{target} = {value}", f"{target}={value}"}
    return statements


def find_printed_secrets(cells: Sequence[Cell]) -> Iterator[str]:
    """The values that saved outputs show of variables assigned from `getpass()` or a secret store."""
    if secret_cells := list_secret_cells(cells):
        secret_names = _find_secret_names(cells)
        for cell in secret_cells:
            yield from _find_output_secrets(cell, secret_names)


def list_secret_cells(cells: Sequence[Cell]) -> list[Cell]:
    """Return the cells whose outputs `find_printed_secrets` reads."""
    if not (secret_names := _find_secret_names(cells)):
        return []
    return [cell for cell in cells if cell.outputs and any(name in cell.source for name in secret_names)]


def _find_secret_names(cells: Sequence[Cell]) -> frozenset[str]:
    return frozenset(
        name
        for cell in cells
        if _SECRET_SOURCE.search(cell.source)
        for name in _list_secret_variables(cell.source)
    )


def _parse_source(source: str) -> ast.Module | None:
    magics, body = split_magics(source.removeprefix("\ufeff"))
    return parse_cell(body) if has_python_body(magics) else None


@lru_cache(maxsize=256)
def _list_secret_variables(source: str) -> list[str]:
    tree = _parse_source(source)
    return [
        ast.unparse(target)
        for node in (ast.walk(tree) if tree else ())
        if isinstance(node, ast.Assign | ast.AnnAssign) and _is_secret(node.value, frozenset())
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name)
    ]


def _is_secret(node: ast.expr | None, names: frozenset[str]) -> bool:
    """Whether `node` evaluates to one of `names`, or to the result of a secret source."""
    match node:
        case ast.Name(id=name):
            return name in names
        case ast.Call(func=ast.Attribute(value=value, attr="strip")):
            return _is_secret(value, names)
        case ast.Call(func=ast.Name(id="repr" | "str"), args=[value]):
            return _is_secret(value, names)
        case ast.Call(func=function):
            return bool(_SECRET_FUNCTION.fullmatch(ast.unparse(function)))
        case ast.BoolOp(values=values):
            return any(_is_secret(value, names) for value in values)
    return False


def _find_output_secrets(cell: Cell, secret_names: frozenset[str]) -> Iterator[str]:
    if not (tree := _parse_source(cell.source)) or not tree.body:
        return
    if isinstance(last_statement := tree.body[-1], ast.Expr) and _is_secret(
        last_statement.value, secret_names
    ):
        results = (output for output in cell.outputs if output.get("output_type") == "execute_result")
        yield from (
            _strip_quotes(join_text(get_nested_value(output, "data", "text/plain"))) for output in results
        )
    stdout = "".join(
        join_text(output.get("text")) for output in cell.outputs if output.get("name") == "stdout"
    )
    lines = [
        line
        for line in stdout.splitlines()
        if not line.endswith(_PROMPT_ECHO) and len(line) <= MAX_LINE_LENGTH
    ]
    calls = sorted(filter(_is_print_call, ast.walk(tree)), key=lambda call: (call.lineno, call.col_offset))
    patterns = [_compile_line_pattern(call, secret_names) for call in calls]
    is_aligned = len(lines) == len(patterns) and all(map(re.fullmatch, patterns, lines))
    for index, pattern in enumerate(patterns):
        for line in lines[index : index + 1] if is_aligned else lines:
            if pattern.groups and (match := pattern.fullmatch(line)):
                # Without the line's position, a bare `print(name)` matches every line of the output.
                yield from (
                    _strip_quotes(value) for value in match.groups() if is_aligned or " " not in value
                )


def _is_print_call(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "print"


def _compile_line_pattern(call: ast.Call, secret_names: frozenset[str]) -> re.Pattern[str]:
    pattern = " ".join(_build_pattern(argument, secret_names) for argument in call.args)
    if _SECRET_GROUP not in pattern or pattern.count(_WILDCARD) + pattern.count(_SECRET_GROUP) > MAX_FIELDS:
        return re.compile(".*")
    return re.compile(pattern)


def _build_pattern(node: ast.expr, secret_names: frozenset[str]) -> str:
    """A regular expression for the text that `node` prints, with a group for each secret."""
    match node:
        case ast.Constant(value=value):
            return re.escape(str(value).strip("\n"))
        case ast.JoinedStr(values=values):
            return "".join(_build_pattern(value, secret_names) for value in values)
        case ast.FormattedValue(value=value):
            return _build_pattern(value, secret_names)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _build_pattern(left, secret_names) + _build_pattern(right, secret_names)
    return _SECRET_GROUP if _is_secret(node, secret_names) else _WILDCARD


def _strip_quotes(text: str) -> str:
    return text[1:-1] if re.fullmatch(r"""(["']).*\1""", text) else text
