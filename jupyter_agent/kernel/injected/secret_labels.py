"""Decides from a name and a value whether the value is a secret."""

from __future__ import annotations

import os
import re
import types
from collections.abc import Iterable
from typing import Any

from jupyter_agent.kernel.injected.object_access import (
    has_type,
)

MAX_EXAMINED_LENGTH = 1000
MAX_LABEL_WORDS = 3
MAX_ROW_LABELS = 1000
# These name a table's join column as often as a credential.
COLUMN_KEY_KINDS = "license|account|subscription|app|consumer"
KEY_KINDS = f"api|access|private|secret|signing|encryption|master|auth|{COLUMN_KEY_KINDS}"
TOKEN_KINDS = (
    "api|access|auth|oauth|bearer|refresh|session|bot|hf|github|gh|gitlab|slack|jupyter|private|sas|secret"
)
GENERATED_CHARACTER = r"[\w+/=.:~%-]"
_STRONG_SECRET_LABEL = re.compile(
    r"(password|passwd|passphrase|secret|apikey|credential)s?\d*_|_(pwd|creds)_|_(db|smtp|user|admin)_pass_"
    rf"|_({KEY_KINDS})_?keys?\d*_|_({TOKEN_KINDS})_token\d*_"
)
_HINTS = "auth|authorization|pass|pw|pat|jwt|cookie|bearer|webhook(_url)?|connection_string"
_WEAK_SECRET_LABEL = re.compile(rf"(key|token)\d*_|_({_HINTS})_")
# A fast superset of the labels above, for text in lowercase.
_LABEL_FRAGMENT = re.compile(r"pass|pw|secret|key|token|cred|auth|pat|jwt|cookie|bearer|webhook|connection")
_SECRET_IF_EXPORTED = re.compile(rf"secret|passw|token\d*_|_(keys?|{_HINTS})(_?\d+)?_$")
_ORDINARY_LABEL = re.compile(
    r"(?<!webhook)_(file|filename|path|dir|url|uri|name|env|var|col|column|field|header|prompt|label|type|length"
    r"|len|sock|mode|backend|endpoint|user|username|scope|policy|strength|hint|message|pattern|regex|format"
    r"|algorithm|method|class|word|count|size|timeout|expiry|version|prefix)s?_$"
    r"|_(low|high|band|all|first|second|forward|backward|qc|filter|status|min|max|n|num)_pass_$"
    r"|_(pad|eos|bos|unk|sep|cls|mask|oov|start|end|stop|special|image)_token_"
    r"|_(public|primary|foreign|partition|sort|row|cache|object|s3|group|join|index|idempotency)_key_$"
)


def looks_secret(name: str, value: str, exported: bool = False) -> bool:
    """Whether to redact `value` everywhere. False for `key = "customer_id"`, unless it is `exported`."""
    words = split_words(name)
    if len(value) < 6 or _ORDINARY_LABEL.search(words) or is_working_directory(name, value):
        return False
    if exported and (name == "PWD" or (value.startswith("/") and os.path.lexists(value))):
        return False
    if is_column_key_label(name) and not exported and not re.search(r"\d", value):
        return looks_generated(value)
    if _STRONG_SECRET_LABEL.search(words) or (exported and _SECRET_IF_EXPORTED.search(words)):
        return True
    if name.endswith("_TOKEN"):  # A constant, unlike the `token` of a loop over text.
        return bool(re.fullmatch(GENERATED_CHARACTER + "{8,}", value)) and not value.isalpha()
    if words in ("_pw_", "_pass_") or words.endswith("_pw_"):
        return not value.isalpha() and " " not in value
    return bool(_WEAK_SECRET_LABEL.search(words)) and looks_generated(
        re.sub("^(Bearer|Basic|Token) ", "", value)
    )


def looks_generated(value: str) -> bool:
    """Unlike a word, a column name or a file name, a generated key keeps changing its character class."""
    if not re.fullmatch(GENERATED_CHARACTER + "{16,}", value, re.ASCII) or not re.search(r"[A-Z\d]", value):
        return False
    value = value[:200]
    if re.search(r"^https?:|\.[a-z][a-z\d]{1,6}$", value) and not re.search(r"[A-Za-z\d]{24}", value):
        return False
    if re.search(r"\d[A-Za-z]{1,20}\d.*\d[A-Za-z]|[a-f\d]{12}|(?=[a-z]*\d+[a-z])[a-z\d]{20}", value):
        return True
    if len(re.findall(r"(?=[a-z][A-Z]{2}|[A-Z]{2}[a-z]|[a-z][A-Z][a-z][A-Z])", value)) > 2:
        return True
    return any(
        len(part) < 3 * len(re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", part))
        or (len(part) >= 16 and len(re.findall(r"[a-z][A-Z]{2}|\d[A-Za-z]", part)) > 1)
        for part in re.findall(r"[A-Za-z\d]{12,}", value)
    )


def is_ordinary_label(name: str) -> bool:
    """Whether `name` describes a secret, as `password_file` does, or is a term such as `pad_token`."""
    return bool(_ORDINARY_LABEL.search(split_words(name)))


def is_column_key_label(name: str) -> bool:
    """Whether `name` is one such as `account_key`, whose value may be a column name or a row's identifier."""
    return bool(re.fullmatch(rf"_({COLUMN_KEY_KINDS})_?key_", split_words(name)))


def is_working_directory(name: str, value: str) -> bool:
    return name.lower() in ("pwd", "oldpwd") and bool(re.match(r"/|[A-Za-z]:[\\/]", value))


def split_words(name: str) -> str:
    return "_" + re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name[:200]).lower().strip("_") + "_"


def is_secret_variable(name: str, value: Any) -> bool:
    """Whether a scratch kernel must not get the variable. Functions, classes and modules can have any name."""
    return not has_type(value, (type, types.FunctionType, types.ModuleType)) and should_withhold(name, value)


def should_withhold(name: Any, value: Any) -> bool:
    if not has_type(name, str):
        return False
    name = str.__str__(name)
    if has_type(value, str) and looks_secret(name, str.__getitem__(value, slice(MAX_EXAMINED_LENGTH))):
        return True
    if has_type(value, str) and is_working_directory(name, str.__getitem__(value, slice(3))):
        return False
    return bool(_STRONG_SECRET_LABEL.search(split_words(name))) and not is_ordinary_label(name)


def select_row_labels(cells: Iterable[Any]) -> set[str]:
    """Return the `cells` that may name a secret in their row, as in a table of settings."""
    return {
        cell
        for cell in cells
        if type(cell) is str
        and _LABEL_FRAGMENT.search(cell[:200].lower())
        and len(cell.split(None, MAX_LABEL_WORDS)) <= MAX_LABEL_WORDS
    }


def has_labeled_secret(row_labels: set[str], values: list[Any]) -> bool:
    """Whether one of `values` is a secret under one of `row_labels`. True if there are too many labels to test."""
    return len(row_labels) > MAX_ROW_LABELS or any(
        should_withhold(label, value) for label in row_labels for value in values
    )


def is_secret_column(label: Any) -> bool:
    """Whether `label`, or one level of a hierarchical `label`, names a secret."""
    return any(should_withhold(part, None) for part in (label if type(label) is tuple else [label]))
