"""Compares this project with its peers: `python -m benchmarks.peers DIRECTORY [PRODUCT ...]`, as root.

DIRECTORY stores an environment for each product between runs. After installation, everything runs with loopback as its
only network, so no peer can make external requests. Startup measurements alternate between products, so that machine
load affects all equally. The panels are measured sequentially.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import sync_playwright

from benchmarks.peers import measures
from benchmarks.peers.products import PRODUCTS, Product
from tests.support.endpoint import ScriptedEndpoint
from tests.support.lab import Lab, launch_chromium, write_json

BASELINE_PACKAGES = ("jupyterlab", "ipywidgets", "pytest", "pandas", "matplotlib")
MEASURE_NAMES = ["server", "magics", *measures.PANEL_MEASURES]


def install_product(product: Product, python: Path) -> None:
    subprocess.run(
        ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, python.parents[1]], check=True
    )
    options = [
        "-q",
        "--no-config",
        "--compile-bytecode",
        "--reinstall-package=jupyterlab-agent",
        "-p",
        python,
    ]
    overrides_path = python.parents[1] / "overrides.txt"
    overrides_path.write_text("\n".join(product.overrides))
    options += ["--override", overrides_path] * bool(product.overrides)
    subprocess.run(["uv", "pip", "install", *options, *BASELINE_PACKAGES, *product.requirements], check=True)


def parse_arguments() -> argparse.Namespace:
    product_names = [product.name for product in PRODUCTS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("products", nargs="*", metavar="PRODUCT", help=f"{product_names} (default: all)")
    parser.add_argument("--measures", nargs="+", choices=MEASURE_NAMES, default=MEASURE_NAMES)
    parser.add_argument("--rounds", type=int, default=5, help="for the server and magics measures")
    parser.add_argument(
        "--install",
        nargs="*",
        choices=product_names,
        default=product_names,
        help="the environments to update",
    )
    parser.add_argument("--log-directory", type=Path, help="where to save each product's requests")
    parser.add_argument("--offline", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown_names := set(arguments.products) - set(product_names):
        parser.error(f"PRODUCT must be one of {product_names}, not {sorted(unknown_names)}.")
    return arguments


def measure_startup(
    products: list[Product], labs: dict[str, Lab], model: ScriptedEndpoint, arguments: argparse.Namespace
) -> Iterator[tuple[str, str, float]]:
    for round_index in range(arguments.rounds + 1):
        for product in products:
            lab, samples = labs[product.name], []
            # The first round warms the page cache, so its times are discarded.
            if "server" in arguments.measures:
                samples += (
                    measures.measure_server_start(lab) if round_index else measures.measure_server_memory(lab)
                )
            if "magics" in arguments.measures:
                samples += [sample for sample in measures.measure_magic(product, lab, model) if round_index]
            yield from ((product.name, *sample) for sample in samples)


def measure_panel(
    panel: measures.Panel, measure_names: list[str], errors: list[str]
) -> Iterator[tuple[str, str, float]]:
    for name, measure in measures.PANEL_MEASURES.items():
        try:
            samples = list(measure(panel)) if name in measure_names else []
        except Exception:
            errors.append(f"The {name} measure of {panel.product.name} failed:\n{traceback.format_exc()}")
        else:
            yield from ((panel.product.name, *sample) for sample in samples)
    panel.tab.close()


def print_table(products: list[Product], samples: list[tuple[str, str, float]]) -> None:
    values_by_label: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for product_name, label, value in samples:
        values_by_label[label][product_name].append(value)
    print("| |", " | ".join(product.name for product in products), "|\n|" + "---|" * (len(products) + 1))
    for label, values_by_product in values_by_label.items():
        formatted_medians = (
            f"{statistics.median(values_by_product[product.name]):,.{1 if 'step' in label else 0}f}"
            if values_by_product[product.name]
            else ""
            for product in products
        )
        print(f"| {label} |", " | ".join(formatted_medians), "|")


def main(arguments: argparse.Namespace) -> None:
    products = [
        product for product in PRODUCTS if not arguments.products or product.name in arguments.products
    ]
    interpreters = {
        product.name: arguments.directory.absolute() / product.name.replace(" ", "-") / "bin" / "python"
        for product in products
    }
    if not arguments.offline:
        for product in products:
            if product.name in arguments.install or not interpreters[product.name].exists():
                install_product(product, interpreters[product.name])
        offline_command = [sys.executable, "-m", "benchmarks.peers", *sys.argv[1:], "--offline"]
        sys.exit(
            subprocess.call(
                ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *offline_command]
            )
        )
    assert [name for name, interface_stats in psutil.net_if_stats().items() if interface_stats.isup] == ["lo"]
    errors: list[str] = []
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        measures.create_endpoint() as model,
        sync_playwright() as playwright,
    ):
        labs = {
            product.name: measures.create_lab(
                product, interpreters[product.name], Path(temporary_directory, str(index)), model
            )
            for index, product in enumerate(products)
        }
        samples = list(measure_startup(products, labs, model, arguments))
        browser = launch_chromium(playwright)
        for product in products:
            if not product.panel_id or not measures.PANEL_MEASURES.keys() & arguments.measures:
                continue
            first_index = len(model.requests)
            with labs[product.name] as lab:
                try:
                    samples += measure_panel(
                        measures.Panel(product, lab, model, browser), arguments.measures, errors
                    )
                except PlaywrightError as error:
                    errors.append(f"The panel of {product.name} did not open: {error}")
            if arguments.log_directory:
                write_json(arguments.log_directory / f"{product.name}.json", model.requests[first_index:])
    print_table(products, samples)
    sys.exit("\n".join(errors) or None)


if __name__ == "__main__":
    main(parse_arguments())
