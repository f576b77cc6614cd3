"""Find and parse Agent Skills: directories with a SKILL.md, in the project and in the home directory."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from jupyter_agent.protocol import AgentError
from jupyter_agent.workspace.files import text_file
from jupyter_agent.workspace.files.deny_list import DirectoryDenyRules
from jupyter_agent.workspace.files.path_policy import PathPolicy

SKILLS_DIRECTORY = ".agents/skills"
SKILL_FILE_NAME = "SKILL.md"
MAX_SKILL_COUNT = 1000
MAX_SKILL_BYTES = 200_000
MAX_DESCRIPTION_CHARACTERS = 1024
NAME_PATTERN = re.compile(r"\w[\w-]{0,63}")
_FRONT_MATTER_PATTERN = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?(.*)", re.DOTALL | re.MULTILINE)
_USED_FIELD_PATTERN = re.compile(
    r"""^["']?(?:name|description|disable-model-invocation)["']?[ \t]*:.*\n(?:(?:[ \t].*)?\n)*""",
    re.MULTILINE,
)
_MISNAMED_FILE_PATTERN = re.compile(r"skills?\.md(?:\.md|\.txt)?", re.IGNORECASE)
_UNQUOTED_DESCRIPTION_PATTERN = re.compile(r"^description:[ \t]+(?=[^\s\"'|>])", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    directory: Path
    is_in_project: bool
    is_model_invocable: bool
    """False if only the user may invoke it, with `/NAME`."""


@dataclass
class SkillCatalog:
    skills: dict[str, Skill] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    """By directory name, why a skill was not loaded."""


def load_skills(project_paths: PathPolicy | None) -> SkillCatalog:
    """A project's skill replaces the user's skill of the same name. Without `project_paths`, load only the user's."""
    catalog, home = SkillCatalog(), Path.home().resolve()
    _add_skills(catalog, home, None)
    if project_paths and project_paths.root != home:
        _add_skills(catalog, project_paths.root, project_paths)
    return catalog


def _add_skills(catalog: SkillCatalog, base_directory: Path, project_paths: PathPolicy | None) -> None:
    parent, names = base_directory / SKILLS_DIRECTORY, []
    with suppress(OSError):
        names = sorted(os.listdir(parent))  # noqa: PTH208
    label = f"{'' if project_paths else '~/'}{SKILLS_DIRECTORY}"
    if len(names) > MAX_SKILL_COUNT:
        catalog.errors[label] = f"{label} was not loaded: it has over {MAX_SKILL_COUNT:,} entries."
        return
    skills: dict[str, Skill] = {}
    parent_rules = None
    if project_paths and names and os.path.realpath(parent) == str(parent):
        parent_rules = project_paths.get_deny_rules(parent)
    for name in names:
        display_path = f"{label}/{name}/{SKILL_FILE_NAME}"
        try:
            if not (skill := _load_skill(parent / name, display_path, project_paths, parent_rules)):
                continue
        except (AgentError, OSError, RuntimeError) as error:
            catalog.errors[name] = f"The skill {display_path} was not loaded. {error}"
            continue
        # A copied directory keeps the `name` of the original, which must not lose to it.
        if (other_skill := skills.setdefault(skill.name, skill)) is not skill:
            skills[skill.name], duplicate = (
                (skill, other_skill) if name == skill.name else (other_skill, skill)
            )
            catalog.errors[duplicate.directory.name] = (
                f"The skill {label}/{duplicate.directory.name}/{SKILL_FILE_NAME} was not loaded. Its `name` is "
                f"{skill.name!r}, like that of {label}/{skills[skill.name].directory.name}. Change one of them."
            )
    catalog.skills |= skills


def _load_skill(
    directory: Path,
    display_path: str,
    project_paths: PathPolicy | None,
    parent_rules: DirectoryDenyRules | None,
) -> Skill | None:
    """Return None if `directory` is not a skill."""
    if not os.path.lexists(path := directory / SKILL_FILE_NAME):
        with suppress(OSError):
            if file_name := next(filter(_MISNAMED_FILE_PATTERN.fullmatch, os.listdir(directory)), None):  # noqa: PTH208
                raise AgentError(f"Its file is named {file_name}. Rename it to {SKILL_FILE_NAME}.")
        return None
    # A cloned project must not make the agent read a file elsewhere. The user's own links are trusted.
    if parent_rules and _is_readable_without_links(parent_rules, directory.name, path):
        real_path = path
    else:
        real_path = project_paths.resolve_readable_path(display_path) if project_paths else path.resolve()
    if os.path.getsize(real_path) > MAX_SKILL_BYTES:  # noqa: PTH202
        raise AgentError(f"It is over {MAX_SKILL_BYTES // 1000} kB. Move details into other files.")
    data = text_file.read_bytes(real_path, display_path, MAX_SKILL_BYTES)
    return _parse_skill(data, directory, is_in_project=project_paths is not None)


def _is_readable_without_links(parent_rules: DirectoryDenyRules, name: str, path: Path) -> bool:
    """The usual case, for which `resolve_readable_path` would check the same ancestors again for each skill."""
    if name not in parent_rules.listing.directory_inodes or name in parent_rules.denied_names:
        return False
    deny_rules = parent_rules.enter_directory(name)
    return (
        name.isprintable()
        and SKILL_FILE_NAME in deny_rules.listing.files
        and SKILL_FILE_NAME not in deny_rules.denied_names
        and path.lstat().st_nlink == 1
    )


@lru_cache(maxsize=2 * MAX_SKILL_COUNT)
def _parse_skill(data: bytes, directory: Path, is_in_project: bool) -> Skill:
    text = text_file.normalize_newlines(text_file.decode_file(data, SKILL_FILE_NAME).text)
    if not (match := _FRONT_MATTER_PATTERN.fullmatch(text)):
        raise AgentError("It must start with `name` and `description` between two lines of `---`.")
    # Text that is pasted from a web page can have no-break spaces, which YAML does not treat as separators.
    fields = _parse_front_matter(match[1].replace("\N{NO-BREAK SPACE}", " "))
    # Many published skills have a title, such as "Plot Style", as their `name`.
    names = [fields.get("name") or directory.name, directory.name]
    if not (name := next(filter(NAME_PATTERN.fullmatch, names), None)):
        raise AgentError(f"Its `name` is {names[0][:80]!r}. Use at most 64 letters, digits and hyphens.")
    if not (description := " ".join(fields.get("description", "").split())):
        raise AgentError("It has no `description`.")
    is_model_invocable = fields.get("disable-model-invocation", "").lower() not in ("true", "yes", "on")
    return Skill(
        name,
        description[:MAX_DESCRIPTION_CHARACTERS],
        match[2].strip(),
        directory,
        is_in_project,
        is_model_invocable,
    )


def _parse_front_matter(source: str) -> dict[str, str]:
    """Return the fields that this package uses, as text."""
    import yaml

    # Other agents accept fields that are not valid YAML, such as `argument-hint: [file] [format]`.
    source = "".join(_USED_FIELD_PATTERN.findall(source)) or source
    # As a folded scalar, an unquoted description may contain ": " and " #", as those that people write often do.
    source = _UNQUOTED_DESCRIPTION_PATTERN.sub("description: >-\n ", source)
    try:
        fields = yaml.load(source, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise AgentError(
            f"Its front matter is not valid YAML: {getattr(error, 'problem', error)}."
        ) from error
    items = fields.items() if isinstance(fields, dict) else []
    return {key: value.strip() for key, value in items if isinstance(value, str)}
