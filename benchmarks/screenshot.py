"""Takes the README's picture in Chromium: `python -m benchmarks.screenshot docs/images/overview.png`.

Only the model's replies are scripted. The plot and the card come from running the code.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from jupyter_agent import demo
from tests.support.endpoint import ScriptedEndpoint, call_tool, reply_text
from tests.support.lab import Lab, Tab, launch_chromium, write_notebook

WIDTH, HEIGHT, PANEL_WIDTH = 1200, 1010, 580
CELL_SOURCES = [
    'import pandas as pd\n\ntrips = pd.read_csv("data/trips.csv")\ntrips.head(3)',
    "rides = trips.dropna()",
    'print(f"Mean duration: {rides.minutes.mean():.1f}")',
    'rides.groupby("station").minutes.agg(["count", "max"])',
]
PLOT_CODE = """medians = trips.groupby("station").minutes.median()
medians.plot.barh(figsize=(4, 0.9), ylabel="");"""


def run_conversation(tab: Tab, endpoint: ScriptedEndpoint) -> None:
    tab.run_all()
    tab.select_cell(1)
    tab.execute_command("application:toggle-left-area")
    tab.execute_command("statusbar:toggle")
    tab.execute_command("jupyter-agent:open")
    tab.panel.locator(".jp-Agent-facts").wait_for()
    tab.page.locator("#jp-main-split-panel > .lm-SplitPanel-handle:visible").last.hover()
    tab.page.mouse.down()
    tab.page.mouse.move(WIDTH - PANEL_WIDTH, HEIGHT / 2)
    tab.page.mouse.up()
    endpoint.queue_replies(
        call_tool("run_code", code=PLOT_CODE),
        reply_text("**Harbour.** It has the highest median, so it is not just outliers."),
    )
    tab.send_prompt("Which station has the longest rides? Is that just outliers?")
    endpoint.queue_replies(
        call_tool("edit_cell", cell="c2", new="rides = trips[trips.minutes <= 40]"),
        reply_text("This changes the filter."),
        reply_text("That removes 5 rides, and the mean falls slightly."),
    )
    tab.send_prompt("Leave out the rides over 40 minutes.")
    tab.card.locator(".jp-Agent-consequence").wait_for()
    tab.panel.locator(".jp-Agent-scroller").evaluate("node => node.scrollTo(0, 0)")
    tab.page.mouse.move(0, 0)
    tab.page.wait_for_timeout(1000)


def main(output_path: Path) -> None:
    with tempfile.TemporaryDirectory() as directory, ScriptedEndpoint() as endpoint:
        env = {"OPENAI_BASE_URL": endpoint.url, "JUPYTER_AGENT_MODEL": "scripted"}
        lab = Lab(Path(directory), env=env | {"JUPYTER_AGENT_CODE_EXECUTION": "allow"})
        shutil.copytree(demo.get_notebooks_directory() / "data", lab.root / "bikeshare/data")
        notebook = write_notebook(lab.root / "bikeshare/trips.ipynb", *CELL_SOURCES)
        with lab, sync_playwright() as playwright:
            tab = lab.open_tab(launch_chromium(playwright), notebook, WIDTH, HEIGHT)
            run_conversation(tab, endpoint)
            tab.page.screenshot(path=output_path)
            tab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
