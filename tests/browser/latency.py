"""What a reader does with a latency point. Durations are rounded by up to 2%."""

import re

from playwright.sync_api import expect


def check_the_percentiles_the_histogram_and_the_gain_in_p99(page, screenshots):
    expect(page.locator("#answer")).to_contain_text("For the slowest requests, optimise flush")
    p50, p90, p99 = (float(text.removesuffix(" ms")) for text in page.locator("#latency .totals b").all_inner_texts())
    assert abs(p50 - 1) < 0.02 and p90 == p50 and abs(p99 - 20) < 0.4
    page.press("#latency .plot", "End")
    expect(page.locator("#tooltip")).to_contain_text("160 of 8000, 2.0%")
    page.hover(".curve > svg")
    expect(page.locator("#tooltip")).to_contain_text(re.compile(r"Gain in p99 \+(4[89]|5[01])\."))
    page.screenshot(path=screenshots / "latency.png", full_page=True)
