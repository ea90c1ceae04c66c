"""Takes the README's picture of the demo's page, after adding an edge at the top hub. It needs chromium."""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.processes import service

if __name__ == "__main__":
    with service(command="demo", cold=True) as (_, http), sync_playwright() as playwright:
        options = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=options)
        page = browser.new_page(viewport={"width": 1200, "height": 800})
        page.set_default_timeout(120_000)
        page.goto(str(http.base_url))
        for source in "123456", "234567":  # the first write warms the server
            page.wait_for_selector("main[aria-busy=false]")
            page.fill("#write-source", source)
            page.click("#add")
            page.wait_for_selector("#add:enabled")
        page.screenshot(path=Path(__file__).parents[1] / "docs/images/page.png", full_page=True)
