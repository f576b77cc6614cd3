import pytest

from jupyter_agent.workspace.redaction.redactor import MIN_CACHED_SCAN_LENGTH, Redactor

PADDING = "12345,67\n" * (MIN_CACHED_SCAN_LENGTH // 9 + 1)


@pytest.mark.parametrize(
    "line",
    [
        'PASSWORD = "Winter2024!"',
        "ghp_" + "a1B2" * 9,
        "postgres://app:Winter2024@db",
        "sshpass -p Winter2024",
    ],
)
def test_long_text_is_redacted_like_short_text(line):
    redact = Redactor()

    assert redact(line) != line
    assert redact(f"{PADDING}{line}\n") == f"{PADDING}{redact(line)}\n"


def test_secret_that_is_learned_after_a_scan_is_redacted():
    text = f"{PADDING}correct-horse-17\n"

    assert Redactor()(text) == text
    assert "correct-horse-17" not in Redactor(["correct-horse-17"])(text)
