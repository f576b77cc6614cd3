"""Warnings about risky changes. They are advisory only, and the user decides."""

import re
from collections import Counter
from collections.abc import Iterator

from jupyter_agent.card.diff_highlighting import is_invisible
from jupyter_agent.protocol import Change
from jupyter_agent.workspace.files.line_index import LineIndex
from jupyter_agent.workspace.files.text_file import is_notebook

LARGE_DELETION_LINES = 20
PRINTABLE_ASCII = bytes(range(0x20, 0x7F)) + b"\t\n"
BIDI_CONTROL_CHARACTERS = set("\u202a\u202b\u202d\u202e\u2066\u2067\u2068")
SENSITIVE_PATH_WARNINGS = {
    r"(^|/)(\.github/(workflows|actions)|\.circleci|\.ci|\.buildkite)/|(^|/)(\.gitlab-ci\.yml|\.travis\.yml|"
    r"azure-pipelines\.yml|jenkinsfile|\.readthedocs\.ya?ml)$": "runs in CI",
    r"(^|/)(\.githooks|\.husky)/|"
    r"(^|/)(\.pre-commit-config\.yaml|lefthook\.yml|\.gitattributes)$": "runs when you use git",
    r"(^|/)conftest\.py$": "runs with every test, and can change what passes",
    r"(^|/)(setup\.(py|cfg)|pyproject\.toml|package\.json|requirements[^/]*\.txt|environment\.ya?ml|makefile|"
    r"dockerfile|noxfile\.py|postbuild)$": "decides what is installed and built",
    r"(^|/)((site|user)customize\.py|[^/]+\.pth|\.rprofile|\.envrc)$|"
    r"(^|/)(\.vscode|\.devcontainer)/": "runs by itself at start-up",
    r"(^|/)(agents|claude)\.md$": "gives instructions to the model in every conversation",
}
CELL_CAPABILITY_PATTERNS = {
    "the shell": r"^\s*(\w[\w, ]*=\s*)?(!|%%?(bash|sh|script|system|sx|pip|conda|uv)\b)|"
    r"\b(subprocess|os\.(system|popen|exec\w+|spawn\w+)|get_ipython|system2?\()",
    "the network": r"\b(requests|urllib\d?|httpx|aiohttp|socket|ftplib|smtplib|paramiko|boto3|curl|wget)\b|"
    r"\b(https?|s3|gs|ftp)://",
    "deletion": r"\b(rmtree|unlink|rmdir|removedirs|os\.remove|file\.remove)\b|\brm\s+\S|"
    r"(?i:\b(drop\s+(table|database)|delete\s+from)\b)",
    "paths outside the project": r"""["'](/[\w.]+/|~[/\\"']|\.\.[/\\]\.\.|[A-Za-z]:[\\/])|"""
    r"\b(expanduser|Path\.home)\b",
}
TEST_FILE_PATTERN = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$|(^|/)tests?/.*\.py$")
TEST_NAME_PATTERN = re.compile(r"^\s*(?:async\s+)?def (test\w*)", re.MULTILINE)
SKIP_PATTERN = re.compile(
    r"\b(skip|skipif|skipIf|skipUnless|skipTest|SkipTest|xfail|importorskip|expectedFailure|__test__)\b"
)
ASSERTION_PATTERN = re.compile(r"^\s*(assert\b|with .*\b(raises|warns|assertRaises)|[\w.]*\bassert\w*\()")
ASSERTION_BYPASS_PATTERN = re.compile(
    r"^\s*(return\s*$|except\b|if (False|0)\b|with (contextlib\.)?suppress)"
)


def list_change_warnings(change: Change, before: str, after: str) -> Iterator[str]:
    label, path = change.cell or change.path, change.path.lower()
    old_lines, new_lines = LineIndex(before), LineIndex(after)
    # Deleting the printable ASCII characters from bytes is ten times faster than adding them to a set.
    remaining_data = after.encode(errors="surrogatepass").translate(None, PRINTABLE_ASCII)
    characters = set(remaining_data.decode(errors="surrogatepass"))
    old_counts = Counter(
        line.strip() for hunk in change.hunks for line in old_lines[hunk.old_start : hunk.old_end]
    )
    new_counts = Counter(
        line.strip() for hunk in change.hunks for line in new_lines[hunk.new_start : hunk.new_end]
    )
    removed_lines, added_lines = (
        list((old_counts - new_counts).elements()),
        list((new_counts - old_counts).elements()),
    )
    if (net_removed_count := len(old_lines) - len(new_lines)) >= LARGE_DELETION_LINES or (
        net_removed_count >= 5 and net_removed_count * 2 > len(old_lines)
    ):
        yield f"{label} loses {net_removed_count:,} of its {len(old_lines):,} lines."
    if characters & BIDI_CONTROL_CHARACTERS or any(
        is_invisible(character) and character not in before for character in characters - {"\r"}
    ):
        yield f"{label} contains invisible or direction-changing characters, shown as ⟨U+…⟩."
    if change.cell:
        # The whole cell runs, not only the lines that changed.
        capabilities = [
            capability
            for capability, pattern in CELL_CAPABILITY_PATTERNS.items()
            if change.cell_type == "code" and re.search(pattern, after, re.MULTILINE)
        ]
        if capabilities:
            yield f"{label} uses {', '.join(capabilities)}."
    # A notebook's text file can be a conftest.py or an AGENTS.md.
    yield from (
        f"{file_path} {warning}."
        for file_path in (change.path, *change.paired_paths)
        for pattern, warning in SENSITIVE_PATH_WARNINGS.items()
        if re.search(pattern, file_path.lower()) and not is_notebook(file_path)
    )
    if change.cell:
        return
    is_config_file = path.endswith((".toml", ".ini", ".cfg"))
    if path.endswith(("pytest.ini", "pytest.toml", "tox.ini")) or (
        is_config_file and _find_tool_tables(before, "pytest") != _find_tool_tables(after, "pytest")
    ):
        yield f"{label} changes the test settings."
    if path.endswith("pyproject.toml") and _find_tool_tables(before, "jupyter-agent") != _find_tool_tables(
        after, "jupyter-agent"
    ):
        yield f"{label} changes this agent's own rules for the project."
    if TEST_FILE_PATTERN.search(path) and change.kind != "create":
        if deleted_tests := sorted(
            set(TEST_NAME_PATTERN.findall(before)) - set(TEST_NAME_PATTERN.findall(after))
        ):
            yield f"{label} deletes {', '.join(deleted_tests[:5])}{' and more' * (len(deleted_tests) > 5)}."
        elif any(map(ASSERTION_PATTERN.match, removed_lines)) or any(
            map(ASSERTION_BYPASS_PATTERN.match, added_lines)
        ):
            yield f"{label} removes, changes or bypasses an assertion."
        elif any(line and not line.startswith(("import ", "from ", "#")) for line in removed_lines):
            yield f"{label} changes an existing test."
    if TEST_FILE_PATTERN.search(path) and any(map(SKIP_PATTERN.search, added_lines)):
        yield f"{label} skips a test, or expects it to fail."


def _find_tool_tables(text: str, tool: str) -> list[str]:
    return [
        table
        for table in re.split(r"(?m)^(?=\[)", text)
        if re.search(rf"(?m)^[^=\n]*\b{tool}\b[\w.\"' -]*[\]=]", table)
    ]
