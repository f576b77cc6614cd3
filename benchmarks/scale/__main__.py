"""Each feature through each interface, on a large input and on a tenth of it.

A cell of the table is the median time on the large input, and how many times the tenth's that is; over 12 is bold.
Memory is the peak resident size of one process that holds the engine. Its ratio counts only what is added to a
small project's, and at least 10 MB. This needs Linux, GNU time and, for the panel, Chromium.
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache

from benchmarks.magics import create_isolated_project
from benchmarks.scale import analysis_cases  # noqa: F401 (registers its cases)
from benchmarks.scale.cases import CASES, Case, CaseContext
from benchmarks.scale.interfaces import INTERFACES, Interface

MEMORY_LABEL = "peak memory"
MAX_RATIO = 12


def measure_case(case: Case, size: int, interface: type[Interface], round_count: int) -> dict[str, float]:
    os.environ["JUPYTER_AGENT_CHECKS"] = case.checks
    samples = defaultdict(list)
    for _ in range(round_count):
        with create_isolated_project() as (project, model), ExitStack() as stack:
            client = interface(project, stack)
            for step_name, step in case.steps(size, CaseContext(project, model, client)):
                start_time = time.perf_counter()
                samples[step_name].append((step() or time.perf_counter() - start_time) * 1000)
            samples[MEMORY_LABEL].append(client.get_peak_bytes() / 1e6)
    return {name: statistics.median(values) for name, values in samples.items()}


def format_measurements(case: Case, interface: type[Interface], round_count: int) -> dict[str, str]:
    if case.needs_kernel and not interface.has_kernel:
        return {}
    large_results = measure_case(case, case.size, interface, round_count)
    small_results = measure_case(case, case.size // 10, interface, round_count) if case.size >= 10 else {}
    formatted_values = {}
    for name, value in large_results.items():
        formatted_values[name] = f"{value:,.0f}" + " MB" * (name == MEMORY_LABEL)
        if small_results:
            compared_values = [
                max(10, results[name] - measure_baseline_memory(interface))
                if name == MEMORY_LABEL
                else results[name]
                for results in (large_results, small_results)
            ]
            ratio = compared_values[0] / compared_values[1]
            formatted_values[name] += f" (**{ratio:.1f}×**)" if ratio > MAX_RATIO else f" ({ratio:.1f}×)"
    return formatted_values


@cache
def measure_baseline_memory(interface: type[Interface]) -> float:
    """Return the peak memory in MB after one prompt in a small project."""
    with create_isolated_project() as (project, model), ExitStack() as stack:
        CaseContext(project, model, client := interface(project, stack)).warm_up()
        return client.get_peak_bytes() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| ms |", " | ".join(options.through), "|\n|" + "---|" * (len(options.through) + 1))
    for name in options.cases:
        columns = [
            format_measurements(CASES[name], INTERFACES[interface_name], options.rounds)
            for interface_name in options.through
        ]
        for step in dict.fromkeys(step for column in columns for step in column):
            row = " | ".join(column.get(step, "") for column in columns)
            print(f"| {CASES[name].size:,} {name}: {step} | {row} |", flush=True)


if __name__ == "__main__":
    main()
