"""Cases for `run_code`, dry runs of dependents, verification, checkpoints, data profiles and skills."""

import os
import time
from contextlib import closing

from benchmarks.scale.cases import CaseContext, Steps, register_case
from benchmarks.scale.interfaces import NOTEBOOK
from jupyter_agent.config import save_setting
from jupyter_agent.journal import proposals
from jupyter_agent.journal.store import Journal
from jupyter_agent.sandbox.backends.copy_cache import MIN_CTIME_AGE_SECONDS
from tests.support.endpoint import call_tool
from tests.support.project import build_code_cell

SANDBOX_SETTINGS = {"fork": "auto", "spawn": "landlock"}


def select_backend(context: CaseContext, backend_name: str) -> None:
    save_setting("code_execution", "allow", context.project.root)
    save_setting("sandbox", SANDBOX_SETTINGS[backend_name], context.project.root)


def measure_code(context: CaseContext, step_name: str, expression: str, expected_value: object) -> Steps:
    call = call_tool("run_code", code=f"print('result:', {expression})")
    yield from context.measure_tool_call(step_name, call, f"result: {expected_value}")


def measure_backends(context: CaseContext, name: str, expected_length: int) -> Steps:
    for backend_name in SANDBOX_SETTINGS:
        select_backend(context, backend_name)
        for step_name in ("first call", "next call"):
            yield from measure_code(context, f"{backend_name}, {step_name}", f"len({name})", expected_length)


def measure_checkpoint(context: CaseContext, target: str, initial_value: float) -> Steps:
    """Increment `target`, an element of a variable, and undo that."""
    save_setting("code_execution", "ask", context.project.root)
    save_setting("sandbox", "auto", context.project.root)
    yield from context.measure_proposal(
        call_tool("insert_cell", source=f"{target} += 1"), "try", "approve_and_run", "undo"
    )
    select_backend(context, "fork")
    for _, step in measure_code(context, "", target, initial_value):
        step()


@register_case(1)
def run_scratch_kernel(size: int, context: CaseContext) -> Steps:
    """`run_code` with no variables. Python and the command line have no kernel, so they always use `spawn`."""
    context.warm_up()
    select_backend(context, "fork")
    yield from measure_code(context, "first call", "6 * 7", 42)
    yield from measure_code(context, "next call", "6 * 8", 48)


@register_case(10_000, needs_kernel=True)
def run_kernel_megabytes(size: int, context: CaseContext) -> Steps:
    """An array holds nine tenths of the data. The code uses the other tenth, a DataFrame, which `spawn` copies."""
    row_count = size * 10**5 // 80
    context.warm_up()
    context.client.run_code(
        f"import numpy, pandas\narray = numpy.ones({size * 9 * 10**5 // 8})\n"
        f"df = pandas.DataFrame(numpy.ones((10, {row_count})).T, copy=False)"
    )
    yield from measure_backends(context, "df", row_count)
    yield from measure_checkpoint(context, "df.iloc[5, 3]", 1.0)


@register_case(10_000_000, needs_kernel=True)
def run_kernel_objects(size: int, context: CaseContext) -> Steps:
    """A list of records. Each is four objects: a dict, an int, a str and a float."""
    context.warm_up()
    context.client.run_code(
        f"records = [{{'id': n, 'name': str(n), 'score': n / 3}} for n in range({size // 4})]"
    )
    yield from measure_backends(context, "records", size // 4)
    yield from measure_checkpoint(context, "records[6]['score']", 2.0)


def write_chain_notebook(context: CaseContext, cell_count: int) -> list[str]:
    """Write an executed notebook in which each cell prints a value that depends on the cell above. Return its code."""
    sources = ["v0 = 1\nprint(v0)", *(f"v{n} = v{n - 1} + 1\nprint(v{n})" for n in range(1, cell_count))]
    cells = [
        build_code_cell(source, number, [{"output_type": "stream", "name": "stdout", "text": f"{number}\n"}])
        for number, source in enumerate(sources, 1)
    ]
    context.project.write_notebook(NOTEBOOK, cells)
    return sources


@register_case(500, needs_kernel=True)
def run_dependent_cells(size: int, context: CaseContext) -> Steps:
    """An edit of the first cell changes the output of every cell."""
    write_chain_notebook(context, size)
    context.warm_up()
    context.client.run_code(f"globals().update({{f'v{{n}}': n + 1 for n in range({size})}})")
    for backend_name, sandbox_name in SANDBOX_SETTINGS.items():
        save_setting("sandbox", sandbox_name, context.project.root)
        edit_call = call_tool("edit_cell", cell="c1", new=f"v0 = 2  # {backend_name}\nprint(v0)")
        for step_name, step in context.measure_proposal(edit_call, "try"):
            yield f"{backend_name}, {step_name}", step
        with closing(Journal(context.project.root)) as journal:
            [check_event] = [
                event
                for event in proposals.list_open_proposals(journal)[-1].subsequent_events
                if event.type == "check"
            ]
        assert [effect.outcome for effect in check_event.rehearsal.effects] == ["changed"] * size


@register_case(500)
def run_verified_cells(size: int, context: CaseContext) -> Steps:
    write_chain_notebook(context, size)
    context.warm_up()
    yield "verify", context.client.verify_notebook


@register_case(1_000_000, needs_kernel=True)
def run_profile_rows(size: int, context: CaseContext) -> Steps:
    """Twenty columns of five types, none unique. One million rows is the most that is profiled without sampling."""
    context.warm_up()
    context.client.run_code(
        f"import numpy, pandas\ncodes = pandas.Series(numpy.random.default_rng(0).integers(0, 50_000, {size}))\n"
        "columns = [codes, codes / 7, codes.astype(str), codes.astype(str).astype(object), codes.astype('M8[s]')]\n"
        "df = pandas.concat(columns * 4, axis=1)"
    )
    yield from context.measure_tool_call("profile", call_tool("inspect_variables", name="df"), " distinct")


@register_case(200)
def run_skills(size: int, context: CaseContext) -> Steps:
    """Each skill has a description of 300 characters, 5 kB of instructions and a second file."""
    for n in range(size):
        description = f"Use for topic{n}. " + "It covers charts, tables and reports. " * 7
        instructions = f"Step {n}: label both axes with their units.\n" * 120
        context.project.write_file(
            f".agents/skills/skill-{n}/SKILL.md",
            f"---\nname: skill-{n}\ndescription: {description}\n---\n{instructions}",
        )
        context.project.write_file(f".agents/skills/skill-{n}/reference.md", "A reference.\n")
    context.client.open_notebook(NOTEBOOK)
    yield "first prompt", context.send_prompt
    yield "next prompt", context.send_prompt
    yield from context.measure_tool_call("read", call_tool("read_skill", name="skill-7"), "Step 7:")
    yield from context.measure_tool_call("search", call_tool("read_skill", name="topic17"), "skill-17")


@register_case(20_000)
def run_landlock_files(size: int, context: CaseContext) -> Steps:
    """Two tests in a project whose files are old enough for their copies to be reused."""
    context.project.write_file("pytest.ini", "[pytest]\ntestpaths = tests\n")
    save_setting("sandbox", "landlock", context.project.root)
    for n in range(size):
        context.project.write_file(path := f"data/{n // 100}/{n}.csv", "a,b\n1,2\n")
        os.utime(context.project.root / path, (time.time() - 3600,) * 2)
    time.sleep(MIN_CTIME_AGE_SECONDS)
    context.warm_up()
    for step_name in ("first run of the tests", "next run of the tests"):
        context.project.write_file("note.py", f"# {step_name}\n")
        yield from context.measure_tool_call(step_name, call_tool("run_tests"), "1 failed")
