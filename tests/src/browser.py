"""Opens a page in headless Chromium with no network, and prints the values of some scripts there, as a JSON list.

Usage: browser.py PAGE WIDTH light|dark SCREENSHOT [SCRIPT...]

The list begins with the seconds until the page was drawn. An error in the page, or a request for anything but a file,
is a failure.
"""

import json
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

path, width, scheme, screenshot, *scripts = sys.argv[1:]
errors: list[str] = []

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": int(width), "height": 800}, color_scheme=scheme, offline=True)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or errors.append(request.url))
    began = time.monotonic()
    page.goto(Path(path).resolve().as_uri())
    page.wait_for_selector("[aria-busy]", state="detached")
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    seconds = time.monotonic() - began
    print(json.dumps([seconds, *(page.evaluate(script) for script in scripts)]))
    page.screenshot(path=screenshot, full_page=True)

sys.exit("\n".join(errors) or None)
