"""Runs the `check_*` functions of one module of this folder, each on a newly opened page in headless Chromium.

Usage: run.py MODULE PAGE SCREENSHOT_FOLDER

A check gets the page and the folder. An error in the page, or a request for anything but a file, is a failure.
"""

import importlib
import shutil
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

sys.dont_write_bytecode = True
module, path, screenshots = sys.argv[1:]
checks = [check for name, check in vars(importlib.import_module(module)).items() if name.startswith("check_")]
errors: list[str] = [] if checks else [f"{module} has no checks"]

with sync_playwright() as playwright:
    expect.set_options(timeout=10_000)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
    page.on("pageerror", lambda error: errors.append(error.stack or str(error)))
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
    try:
        for check in checks:
            page.goto(Path(path).resolve().as_uri())
            page.wait_for_selector("[aria-busy]", state="detached")
            check(page, Path(screenshots))
    finally:
        print(*errors, sep="\n", file=sys.stderr)

sys.exit(1 if errors else 0)
