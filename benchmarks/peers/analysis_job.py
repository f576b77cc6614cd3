"""The analysis job: a question on a live DataFrame, three dependent computations, and one cell with a plot."""

import json
import random
import re
from collections.abc import Callable
from pathlib import Path

import pandas as pd

NOTEBOOK_PATH = "sales.ipynb"
DATA_PATH = "export.csv"
CELL_SOURCE = f"import pandas as pd\nsales = pd.read_csv({DATA_PATH!r})"
# It names the columns, so that no product needs a request to inspect them.
PROMPT = (
    f"In the sales frame of {NOTEBOOK_PATH}, which region has the highest total amount, which product leads there, "
    "and in which month did it peak there? Add one cell that plots it by month."
)
LABELS = ("region", "product", "month")


def write_data(root: Path) -> list[str]:
    """Write the data file, and return the expected result of each computation."""
    random_generator = random.Random(0)
    sales = pd.DataFrame(
        {
            "region": random_generator.choices(["north", "south", "east", "west"], k=5000),
            "product": random_generator.choices(["desk", "chair", "lamp", "shelf", "sofa"], k=5000),
            "month": random_generator.choices(range(1, 13), k=5000),
            "amount": [round(random_generator.uniform(5, 500), 2) for _ in range(5000)],
        }
    )
    sales.to_csv(root / DATA_PATH, index=False)
    results = []
    for label in LABELS:
        results.append(value := sales.groupby(label).amount.sum().idxmax())
        sales = sales[sales[label] == value]
    return list(map(str, results))


def find_results(body: dict) -> list[str]:
    """Return what the computations have printed, according to the request `body`."""
    text = json.dumps(body["messages"])
    return [match[1] for label in LABELS if (match := re.search(rf"top {label}: (\w+)", text))]


def build_computation(results: list[str]) -> str:
    """Return the code of the computation that follows `results`."""
    label = LABELS[len(results)]
    return f"print('top {label}:', {_select_rows(results)}.groupby('{label}').amount.sum().idxmax())"


def build_plot(results: list[str]) -> str:
    return f"{_select_rows(results[:2])}.groupby('month').amount.sum().plot.bar();"


def format_answer(results: list[str]) -> str:
    return "The {} region leads, with the {}, which peaked in month {}.".format(*results)


def script_steps(build_reply: Callable[[list[str]], object]) -> list[object]:
    """Return four replies. `build_reply` gets the results so far, so a computation that fails stops the progress."""
    return [lambda body: build_reply(find_results(body))] * (len(LABELS) + 1)


def _select_rows(results: list[str]) -> str:
    condition = " & ".join(
        f"(sales['{label}'] == {value!r})" for label, value in zip(LABELS, results, strict=False)
    )
    return f"sales[{condition}]" if results else "sales"
