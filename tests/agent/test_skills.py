"""Agent Skills: discovery, the catalog, `read_skill` and `/NAME`."""

import re

import pytest

from jupyter_agent import AgentError
from tests.support.endpoint import call_tool, reply_text
from tests.support.project import get_last_prompt, get_tool_results

SKILL_TEXT = "---\nname: plot-style\ndescription: Style plots for the café.\n---\nUse the viridis colormap.\n"
CATALOG_LINE = "- plot-style: Style plots for the café."
SKILL_PATH = ".agents/skills/plot-style/SKILL.md"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (directory := tmp_path.resolve() / "home").mkdir()
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture(params=["project", "home"])
def skill_directory(request, project, home):
    path = (home if request.param == "home" else project.root) / SKILL_PATH
    write_file(path, SKILL_TEXT.encode())
    return path.parent


def write_file(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def request_system_prompt(agent, model, prompt="hello"):
    model.queue_replies(reply_text("Done."))
    agent.ask(prompt)
    return model.requests[-1]["messages"][0]["content"]


def list_notices(agent):
    return [event.text for event in agent.events() if event.type == "notice"]


def test_project_without_skills_pays_nothing(agent, model):
    request_system_prompt(agent, model)

    assert "skill" not in str([model.requests[-1]["tools"], model.requests[-1]["messages"][0]]).lower()


def test_only_the_description_is_sent_until_the_skill_is_read(agent, model, skill_directory):
    write_file(skill_directory / "references/colors.md", b"Never use red.\n")

    instructions, reference = get_tool_results(
        agent,
        model,
        call_tool("read_skill", name="plot-style"),
        call_tool("read_skill", name="plot-style/references/colors.md"),
    )

    assert model.requests[0]["messages"][0]["content"].endswith(CATALOG_LINE)
    assert "viridis" not in str(model.requests[0])
    assert "Use the viridis colormap." in instructions
    assert instructions.endswith(": references/colors.md")
    assert reference == "Never use red.\n"


def test_invocation_sends_the_instructions_with_the_prompt(agent, model, skill_directory):
    request_system_prompt(agent, model, "/plot-style the trips chart")

    assert "Use the viridis colormap." in get_last_prompt(model)
    assert "the trips chart" in get_last_prompt(model)


def test_misspelled_invocation_names_the_skill(agent, model, skill_directory):
    with pytest.raises(AgentError, match="closest skills are /plot-style"):
        agent.ask("/plot-stlye")


def test_prompt_that_starts_with_a_directory_is_a_question(agent, model):
    request_system_prompt(agent, model, "/data-2026 is full, why?")

    assert "/data-2026 is full, why?" in get_last_prompt(model)


@pytest.mark.parametrize("path", ["../../../outside.txt", "link.txt", ".env", "/../../../outside.txt"])
def test_only_the_skills_own_visible_files_are_read(agent, model, skill_directory, path):
    (outside_path := skill_directory.parents[2] / "outside.txt").write_text("canary")
    (skill_directory / "link.txt").symlink_to(outside_path)
    (skill_directory / ".env").write_text("canary")

    result = get_tool_results(agent, model, call_tool("read_skill", name=f"plot-style/{path}"))

    assert "not a file of that skill" in result


def test_data_file_of_a_skill_respects_share_data(agent, model, skill_directory, monkeypatch):
    monkeypatch.setenv("JUPYTER_AGENT_SHARE_DATA", "false")
    (skill_directory / "people.csv").write_text("name\ncanary\n")

    assert "is hidden" in get_tool_results(
        agent, model, call_tool("read_skill", name="plot-style/people.csv")
    )


def test_project_skill_cannot_link_outside_the_project(project, agent, model, tmp_path):
    write_file(tmp_path / "private/SKILL.md", SKILL_TEXT.encode())
    (project.root / ".agents/skills").mkdir(parents=True)
    (project.root / ".agents/skills/plot-style").symlink_to(tmp_path / "private")

    assert "plot-style" not in request_system_prompt(agent, model)
    assert "leads outside the project" in "".join(list_notices(agent))


@pytest.mark.parametrize("pattern", [".agents", "plot-style", "SKILL.md"])
def test_denied_project_skill_is_not_loaded(project, agent, model, pattern):
    project.write_file(SKILL_PATH, SKILL_TEXT)
    project.write_file("jupyter-agent.toml", f'deny = ["{pattern}"]\n')

    assert "plot-style" not in request_system_prompt(agent, model)
    assert "is hidden" in "".join(list_notices(agent))


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_project_skill_cannot_link_to_a_denied_file(project, agent, model, link_method):
    project.write_file(".env", SKILL_TEXT)
    (project.root / SKILL_PATH).parent.mkdir(parents=True)
    getattr(project.root / SKILL_PATH, link_method)(project.root / ".env")

    assert "plot-style" not in request_system_prompt(agent, model)
    assert "is hidden" in "".join(list_notices(agent))


def test_project_skill_replaces_the_users(project, home, agent, model):
    write_file(home / SKILL_PATH, SKILL_TEXT.replace("café", "user").encode())
    write_file(project.root / SKILL_PATH, SKILL_TEXT.encode())

    assert request_system_prompt(agent, model).endswith(f"follow it:\n{CATALOG_LINE}")


def test_allowed_tools_grants_nothing(project, agent, model):
    write_file(
        project.root / SKILL_PATH, SKILL_TEXT.replace("name:", "allowed-tools: run_command\nname:").encode()
    )
    project.write_file(
        "jupyter-agent.toml", '[commands]\nstyle = ["python", ".agents/skills/plot-style/run.py"]\n'
    )
    model.queue_replies(call_tool("run_command", name="style"), reply_text("Done."))

    assert len(agent.ask("/plot-style").proposal.actions) == 1


def test_user_only_skill_is_hidden_from_the_model(project, agent, model):
    write_file(
        project.root / SKILL_PATH,
        SKILL_TEXT.replace("name:", "disable-model-invocation: true\nname:").encode(),
    )

    result = get_tool_results(agent, model, call_tool("read_skill", name="plot-style"))

    assert result == "Only the user can invoke plot-style, with /plot-style."
    assert "plot-style" not in request_system_prompt(agent, model, "/plot-style")
    assert "viridis" in get_last_prompt(model)


@pytest.mark.parametrize(
    "data",
    [
        SKILL_TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        SKILL_TEXT.encode("utf-16"),
        SKILL_TEXT.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        ("\n" + SKILL_TEXT.replace("\n", "  \n")).encode(),
        SKILL_TEXT.replace("name: plot-style\n", "metadata:\n  version: 1.0\n").encode(),
        SKILL_TEXT.replace("name: plot-style", "name: Plot Style").encode(),
        SKILL_TEXT.replace(
            "name:", "argument-hint: [file] [format]\ncompatibility: Needs: git\nname:"
        ).encode(),
        SKILL_TEXT.replace("Style plots ", ">\n  Style plots\n  ").encode(),
        SKILL_TEXT.replace("Style plots ", "Style plots\n    ").encode(),
        SKILL_TEXT.replace("Style", '"Style').replace("café.", 'café."').encode(),
    ],
)
def test_saved_variants_give_the_same_skill(project, agent, model, data):
    write_file(project.root / SKILL_PATH, data)

    assert request_system_prompt(agent, model).endswith(CATALOG_LINE)


def test_unquoted_description_keeps_its_punctuation(project, agent, model):
    write_file(project.root / SKILL_PATH, SKILL_TEXT.replace("for the café.", "when: they use #fff").encode())

    assert request_system_prompt(agent, model).endswith("Style plots when: they use #fff")


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ("Use viridis.", "must start with `name` and `description`"),
        ("---\nname: plot-style\n---\nText", "no `description`"),
        ("---\nname: [\n---\n", "not valid YAML"),
        pytest.param(SKILL_TEXT + "x" * 200_000, "over 200 kB", id="large"),
    ],
)
def test_invalid_skill_is_reported_once_with_its_cause(project, agent, model, text, expected_cause):
    write_file(project.root / SKILL_PATH, text.encode())

    request_system_prompt(agent, model)
    request_system_prompt(agent, model)

    assert sum(expected_cause in notice for notice in list_notices(agent)) == 1
    with pytest.raises(AgentError, match="was not loaded"):
        agent.ask("/plot-style")


def test_catalog_of_many_skills_names_each_within_its_limit(project, agent, model):
    empty_prompt = request_system_prompt(agent, model)
    for index in range(200):
        text = f"---\ndescription: {'Plots. ' * index}Tables.\n---\nText"
        write_file(project.root / f".agents/skills/skill-{index}/SKILL.md", text.encode())

    catalog = request_system_prompt(agent, model).removeprefix(empty_prompt)

    assert catalog.count("\n- skill-") == 200
    assert "- skill-1: Plots. Tables.\n" in catalog
    assert len(catalog) < 16_200


@pytest.mark.parametrize(
    ("path", "text", "expected_cause"),
    [
        ("plots/SKILL.md.txt", SKILL_TEXT, "named SKILL.md.txt. Rename it"),
        ("a copy/SKILL.md", SKILL_TEXT.replace("café", "copy"), "a copy/SKILL.md was not loaded. Its `name`"),
        ("z-copy/SKILL.md", SKILL_TEXT.replace("café", "copy"), "z-copy/SKILL.md was not loaded. Its `name`"),
        ("my plots/SKILL.md", SKILL_TEXT.replace("plot-style", "My plots"), "Its `name` is 'My plots'"),
    ],
)
def test_misnamed_skill_is_reported_and_replaces_no_other(project, agent, model, path, text, expected_cause):
    write_file(project.root / SKILL_PATH, SKILL_TEXT.encode())
    write_file(project.root / ".agents/skills" / path, text.encode())

    assert request_system_prompt(agent, model).endswith(f"follow it:\n{CATALOG_LINE}")
    assert expected_cause in "".join(list_notices(agent))


def test_skill_that_a_small_window_cannot_list_is_found_by_keywords(project, home, agent, model, monkeypatch):
    monkeypatch.setenv("JUPYTER_AGENT_CONTEXT_WINDOW", "8000")
    write_file(home / SKILL_PATH, SKILL_TEXT.encode())
    for index in range(200):
        text = "---\ndescription: Style for tables.\n---\nText"
        write_file(project.root / f".agents/skills/table-{index}/SKILL.md", text.encode())

    result = get_tool_results(agent, model, call_tool("read_skill", name="style for plots"))

    catalog = model.requests[0]["messages"][0]["content"].partition("follow it:")[2]
    assert len(catalog) < 1500
    assert "plot-style" not in catalog
    assert catalog.endswith("call read_skill with keywords.")
    assert result.splitlines()[1] == CATALOG_LINE


def test_long_instructions_are_read_in_parts_without_a_gap(project, agent, model):
    rules = [f"Rule {index}: {'text ' * 15}." for index in range(1000)]
    text = SKILL_TEXT.replace("name:", "disable-model-invocation: true\nname:") + "\n".join(rules)
    write_file(project.root / SKILL_PATH, text.encode())
    request_system_prompt(agent, model, "/plot-style")
    parts = [get_last_prompt(model)]

    while match := re.search(r"name=(\S+) and start_line=(\d+)", parts[-1]):
        model.queue_replies(
            call_tool("read_skill", name=match[1], start_line=int(match[2])), reply_text("Done.")
        )
        agent.ask("read on")
        parts.append([event.text for event in agent.events() if event.type == "result"][-1])

    assert len(parts) > 1
    assert re.findall("Rule .*", "\n".join(parts)) == rules


def test_instructions_outlast_hidden_outputs_and_are_named_in_a_summary(project, agent, model, monkeypatch):
    monkeypatch.setenv("JUPYTER_AGENT_CONTEXT_WINDOW", "10000")
    write_file(project.root / SKILL_PATH, SKILL_TEXT.encode())
    project.write_file("long.txt", "word word word word\n" * 220)
    get_tool_results(agent, model, call_tool("read_skill", name="plot-style"))
    for _ in range(5):
        model.queue_replies(call_tool("read_file", path="long.txt"), reply_text("Done."))
        agent.ask("read")

    assert "Old output hidden" in str(model.requests[-1])
    assert "viridis" in str(model.requests[-1])

    model.queue_replies(reply_text("word " * 5000), reply_text("A summary."), reply_text("Done."))
    agent.ask("write")
    agent.ask("go on")

    assert "still needs them: plot-style" in str(model.requests[-1])


def test_files_of_a_skill_that_git_ignores_are_listed(project, agent, model, skill_directory):
    project.write_file(".gitignore", ".agents/\n")
    write_file(skill_directory / "scripts/run.py", b"")

    assert get_tool_results(agent, model, call_tool("read_skill", name="plot-style")).endswith(
        "scripts/run.py"
    )


@pytest.mark.parametrize(
    ("intent", "code"), [("edit", "# Cell c2\nmedian(data * 2)"), ("compute", "print(1)"), ("explain", "")]
)
def test_small_model_gets_an_invoked_skill(project, agent, model, monkeypatch, intent, code):
    monkeypatch.setenv("JUPYTER_AGENT_MODEL_PROTOCOL", "code_blocks")
    write_file(project.root / SKILL_PATH, SKILL_TEXT.encode())
    model.queue_replies(reply_text(intent), *[reply_text(f"Done.\n```python\n{code}\n```")] * 3)

    agent.ask("/plot-style show the data")

    assert "tools" not in model.requests[1]
    assert "Use the viridis colormap." in str(model.requests[1])
