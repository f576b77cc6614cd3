"""Finds the literals that follow a secret's label, such as `password = "..."` or `--token ...`."""

import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache, lru_cache

from jupyter_agent.escapes import Span
from jupyter_agent.kernel.injected import secret_labels
from jupyter_agent.workspace.prefilter import build_prefilter
from jupyter_agent.workspace.redaction.literal_search import compile_ascii_pattern, select_present_literals
from jupyter_agent.workspace.redaction.literals import OPENING_QUOTE, find_literal, is_placeholder


class LabelStrength(IntEnum):
    """Which literals a label identifies as secrets."""

    NONE = 0
    GENERATED = 1
    """`token` and `key` have ordinary uses, so the value has to look machine-generated."""
    MIXED = 2
    """`PASSWORD_BILLING` may hold a password or describe one, so the value has to mix letters and digits."""
    ANY = 3


_KEY_KINDS = f"(?:{secret_labels.KEY_KINDS})"
_TOKEN_KINDS = f"(?:{secret_labels.TOKEN_KINDS})"
_SECRET_NOUN = (
    r"password|passwd?|passphrase|passcode|secret|_pwd|_pgpass"
    r"|_(?:db|sql|mysql|pg|redis|smtp|mail|email|ftp|user|admin|root|proxy|auth|login|ssh|key|store)_?(?:pass|pw)"
    rf"|_{_KEY_KINDS}_?key|apikey|secretkey|_{_TOKEN_KINDS}_?token"
)
_VARIANT_SUFFIX = (
    r"(?:_?\d+|_(?:prod|production|dev|test|staging|local|live|old|new|value|str|string|base|b64|hex))*"
)
_ENDS_WITH_SECRET_NOUN = re.compile(rf"(?:{_SECRET_NOUN}){_VARIANT_SUFFIX}_$")
_HAS_SECRET_NOUN = re.compile(rf"(?:{_SECRET_NOUN})_|_(?:pass|pw)_$")
_HAS_HINT = re.compile(rf"(?:key|token|secrets|credentials?|_auth|_sig){_VARIANT_SUFFIX}_$|_token_")

_LONG_SUFFIX = r"[\w-]{0,30}+"
_SHORT_SUFFIX = r"\d{0,3}+(?:_\w{1,30}+)?"
# Each search starts with a literal, which keeps it fast. The value is the pattern for the rest of the label.
_ANCHORS = {
    "pass": rf"(?:(?:w|phrase|code){_LONG_SUFFIX}|{_SHORT_SUFFIX})",
    "pw": rf"d?{_SHORT_SUFFIX}",
    "secret": _LONG_SUFFIX,
    "key": _SHORT_SUFFIX,
    "token": _SHORT_SUFFIX,
    "credential": "s?",
    "auth": "",
    "sig": "",
}
_QUOTE = r"""\\{0,7}["']"""
_NEWLINE = r"[ \t]*\r?\n[-+]?[ \t]*"
# Only a quoted value can follow these.
_CODE_SEPARATORS = [
    rf"(?:{_QUOTE}\]?\]?)?(?: ?: ?[a-z][\w.\[\], |]{{0,40}}?)?[ \t]{{0,40}}(?:[=!]==?|=>|:=|<<?-|[:=])[ \t]{{0,40}}"
    rf"(?:(?:secretstr|secret|field|str|(?:os\.)?(?:getenv|environ\.get))?\((?:{_NEWLINE})?"
    rf"(?:{_QUOTE}\w+{_QUOTE}, ?)?(?:default ?= ?)?)?",
    rf"{_QUOTE}(?P<argument>,(?:{_NEWLINE}| ?))(?:(?:type=str, )?(?:default|unset) ?= ?)?",
    rf"{_QUOTE}\)? (?:or |\|\| |\?\? |value=)",
    " is ",
    r"(?P<call>\(| )",
]
_DATA_SEPARATORS = [
    rf"(?P<element>(?:{_QUOTE})?>)",
    rf"(?P<block>: [|>][-+]?{_NEWLINE}|(?:{_QUOTE})?{_NEWLINE}value: )",
    rf"(?:{_QUOTE}\]?|\*\*)?[ \t]{{0,40}}(?::-|[:=](?![=:>]))[ \t]{{0,40}}",
]
_SEPARATOR = (
    rf"(?:(?P<code>{'|'.join(_CODE_SEPARATORS)})(?=[bfru]{{0,2}}{_QUOTE})|{'|'.join(_DATA_SEPARATORS)})"
)
_LABEL_START = re.compile(r"[\w.-]{0,60}")
# A quoted label followed by a comma is more often one of a list of column names.
_SETTER_CALL = re.compile(
    r"(?i)(?:env|(?<!secrets\.)get|set|default|option|config|conf|property|put|define|header|argument)\(\s*[-+]?\s*\\*[\"']$"
)
_LONG_WORD = re.compile(rf"(?:{OPENING_QUOTE})?{secret_labels.GENERATED_CHARACTER}{{16,}}", re.ASCII)
_UNPACKED_TARGETS = re.compile(r"(?:^|\n)[-+]?[ \t]*((?:\w+, ?)+)\Z")
_TUPLE_ITEM = re.compile(r"""(?:"[^"\r\n]*"|'[^'\r\n]*'|\w+), ?(?=[\w"'])(?!\w+ ?=)""")
_ELEMENT_TEXT = re.compile(r"(?:<!\[CDATA\[([^\r\n]{1,8000}?)\]\]>|([^<\r\n]{1,8000}))</")

_SPACED_LABEL = r"(?P<label>[\w.-]{0,60}?(?i:pass|pw|secret|key|token)[\w-]{0,30}+)[ \t]+"
_SPACED_PREFIXES = ("--", "%env ", "%set_env ", "ENV ", "setx ", "configure set ")
_QUOTED_VALUE = rf"{_QUOTE}([^\r\n\"']{{1,200}}?){_QUOTE}"
# Idioms in which the position identifies the secret, by a lowercase word that each contains. The group is the secret.
_IDIOMS = {
    "authorization": rf"(?i:authorization)(?:{_QUOTE}\]?)? ?[:=,] ?(?:{_QUOTE})?"
    rf"(?i:bearer|basic|token|apikey) ([\w+/=.~!@#-]{{4,}})",
    "cookie: ": r"[Cc]ookie: [\w.-]+=([^\s\"'\\]{8,}(?:; [\w.-]+=[^\s\"'\\]+)*)",
    "auth": rf"(?:auth ?= ?|Auth)\((?:{_QUOTE}[^\r\n\"']{{0,100}}{_QUOTE}|\w+), ?{_QUOTED_VALUE}\)",
    ".login(": rf"\.login\((?:{_QUOTE}[^\r\n\"']{{0,100}}{_QUOTE}|\w+), ?{_QUOTED_VALUE}\)",
    "identified by ": rf"(?:IDENTIFIED BY|(?i:user \S+ identified by)) {_QUOTED_VALUE}",
    "curl ": r"curl [^\r\n]{0,300}?(?:-u|--user) [\"']?[\w.@-]*:([^\s\"']+)",
    "mysql": r"mysql\w{0,8} (?:[^\r\n]{0,300}? )?-p[\"']?([^\s\"']{4,})",
    "sshpass ": r"sshpass -p ?[\"']?([^\s\"']+)",
    "docker login ": r"docker login (?:[^\r\n]{0,300}? )?-p [\"']?([^\s\"']+)",
    "password is ": r"password is ([A-Za-z]*\d[^\s\"']{2,}[^\s\"'.,]|[A-Za-z]{4,}\d)",
    "fs.azure.account.key": rf"fs\.azure\.account\.key[\w.-]*{_QUOTE}[,:] ?{_QUOTED_VALUE}",
    "machine ": r"machine \S+ login \S+ password (\S+)",
    **{prefix.lower(): re.escape(prefix) + "(?!-)" + _SPACED_LABEL for prefix in _SPACED_PREFIXES},
}
_IDIOM_SOURCES = [(anchor.encode(), source) for anchor, source in _IDIOMS.items()]
ANCHOR_SOURCES = [
    (anchor.encode(), rf"{anchor}{suffix}(?=[\"'\\ \t:=<>!(*\r\n])(?P<separator>{_SEPARATOR})".encode())
    for anchor, suffix in _ANCHORS.items()
]


@lru_cache(maxsize=4096)
def classify_label(label: str) -> LabelStrength:
    words = secret_labels.split_words(label)
    if secret_labels.is_ordinary_label(label):
        return LabelStrength.NONE
    if secret_labels.is_column_key_label(label):
        return LabelStrength.MIXED
    if _ENDS_WITH_SECRET_NOUN.search(words) or label.endswith(("_PASS", "_PW")):
        return LabelStrength.ANY
    if _HAS_SECRET_NOUN.search(words) or label.endswith("_TOKEN"):
        return LabelStrength.MIXED
    return LabelStrength.GENERATED if _HAS_HINT.search(words) else LabelStrength.NONE


def find_labeled_literals(text: str) -> Iterator[Span]:
    """Yield the spans of labeled secrets in `text`, unordered. No span crosses a line ending."""
    # This has exactly one byte for each character, whereas str.lower can change the length.
    lowercase_bytes = text.encode("ascii", "replace").lower()
    for _, anchor_source in select_present_literals(lowercase_bytes, ANCHOR_SOURCES):
        pattern, position = compile_ascii_pattern(anchor_source), 0
        while match := pattern.search(lowercase_bytes, position):
            position = match.end()
            if span := _find_value(text, match):
                yield span
                position = span[1]
    for _, idiom_source in select_present_literals(lowercase_bytes, _IDIOM_SOURCES):
        for idiom_match in compile_ascii_pattern(idiom_source).finditer(text):
            if idiom_match.lastgroup != "label":
                if not is_placeholder(idiom_match[1]):
                    yield idiom_match.span(1)
            elif strength := classify_label(idiom_match["label"]):
                span = find_literal(text, idiom_match.span("label"), " ", idiom_match.end())
                # Help text reads `--password PASSWORD` or `--password  Sets it`.
                if (
                    span
                    and _is_secret(text[span[0] : span[1]], strength)
                    and not idiom_match[0].endswith("  ")
                ):
                    yield span


def get_label_prefilter_patterns() -> list[str]:
    """Return regexes of which at least one matches any text in which `find_labeled_literals` finds a span."""
    code_separator, data_separator = "|".join(_CODE_SEPARATORS), "|".join(_DATA_SEPARATORS)
    separator = (
        rf"(?:(?:{code_separator})[bfru]{{0,2}}{_QUOTE}(?:\"\"|'')?"
        rf"|(?:{data_separator})(?:{OPENING_QUOTE}|<!\[CDATA\[)?)"
    )
    strong_labels = [anchor + _ANCHORS[anchor] for anchor in ("pass", "pw", "secret")]
    strong_labels.append(rf"(?:{_KEY_KINDS}[_.-]*key|{_TOKEN_KINDS}[_.-]*token|(?-i:_TOKEN)){_SHORT_SUFFIX}")
    weak_label = rf"(?:key|token|credentials?|auth|sig|secret){_SHORT_SUFFIX}{separator}"
    # A generated value has 16 characters or more, and a digit or a capital among them.
    character, digit_or_capital = secret_labels.GENERATED_CHARACTER, r"(?-i:[A-Z\d])"
    return [
        rf"(?ai)(?:{'|'.join(strong_labels)}){separator}",
        rf"(?ai){weak_label}(?:{character}{{8,}}{digit_or_capital}|{character}*{digit_or_capital}{character}{{8}})",
        *(f"(?a){idiom_source}" for _, idiom_source in _IDIOM_SOURCES),
    ]


def has_multiline_label(text: str) -> bool:
    """Whether `text` may have a label whose literal is on the following line."""
    return _build_multiline_prefilter()(text.encode(errors="replace"))


@cache
def _build_multiline_prefilter() -> Callable[[bytes], bool]:
    label = f"(?:{'|'.join(anchor + suffix for anchor, suffix in _ANCHORS.items())})"
    argument = rf"(?:\(\s*[-+]?\s*\\*[\"']|--)[\w.-]*{label}{_QUOTE},"
    assignment = rf"{label}[^\r\n]*[=:>-][ \t]*[a-z.]*\("
    continuation = rf"{_NEWLINE}(?:[bfru]*{_QUOTE}|default|unset|type)"
    return build_prefilter([rf"(?ai)(?:{argument}|{assignment}){continuation}|{label}{_DATA_SEPARATORS[1]}"])


def _find_value(text: str, match: re.Match[bytes]) -> Span | None:
    start, end = match.start(), match.start("separator")
    prefix_match = _LABEL_START.match(text[max(0, start - 60) : start][::-1])
    start -= prefix_match.end() if prefix_match else 0
    if text[start - 1 : start] == "\\" and text[start] in "nrt":
        start += 1
    if text[start] == "-" and text[start - 1 : start] in ("", "\n") and text[start + 1] != "-":
        start += 1  # The sign of a removed line in a diff.
    label = text[start:end]
    if not (strength := classify_label(label)):
        return None
    preceding_text, separator = text[max(0, start - 120) : start], text[end : match.end()]
    if match["argument"] and not (label.startswith("--") or _SETTER_CALL.search(preceding_text)):
        return None
    if match["call"] and not ("set" in label if separator == "(" else label == "PASSWORD"):
        return None
    if match["element"]:
        element_match = _ELEMENT_TEXT.match(text, match.end())
        if (
            not element_match
            or not preceding_text.endswith(("<", ":", '"', "'"))
            or is_placeholder(element_match[1] or element_match[2])
        ):
            return None
        span: Span | None = element_match.span(1 if element_match[1] else 2)
    else:
        # Most labels are weak and followed by code, which this rules out before the line is analyzed.
        if strength is LabelStrength.GENERATED and not _LONG_WORD.match(text, match.end()):
            return None
        is_assignment = match["code"] and separator.strip() == "="
        value_start = _skip_tuple_items(text, preceding_text, match.end()) if is_assignment else match.end()
        span = find_literal(text, (start, end), separator, value_start, quoted_only=bool(match["code"]))
    if not span:
        return None
    value = text[span[0] : span[1]]
    if secret_labels.is_working_directory(label, value) and not preceding_text.endswith(";"):
        return None
    if match["code"] and label.lower() == "pw":  # Unquoted, it is as often a width or a power.
        return span
    if strength is LabelStrength.GENERATED and (word := _LONG_WORD.match(value)):
        return (span[0], span[0] + word.end()) if secret_labels.looks_generated(word[0]) else None
    return span if _is_secret(value, strength) else None


def _skip_tuple_items(text: str, preceding_text: str, start: int) -> int:
    """In `user, password = "ada", "..."`, the index of the item that the label receives. Otherwise `start`."""
    targets_match, position = _UNPACKED_TARGETS.search(preceding_text), start
    for _ in range(targets_match[1].count(",") if targets_match else 0):
        if not (item_match := _TUPLE_ITEM.match(text, position)):
            return start
        position = item_match.end()
    return position


def _is_secret(value: str, strength: LabelStrength) -> bool:
    if (
        strength is LabelStrength.MIXED
        and len(value) >= 6
        and " " not in value
        and mixes_letters_and_digits(value)
    ):
        return True
    return strength is LabelStrength.ANY or secret_labels.looks_generated(value)


def mixes_letters_and_digits(value: str) -> bool:
    return any(map(str.isalpha, value)) and any(map(str.isdigit, value))
