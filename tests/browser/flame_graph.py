"""What a reader does with the flame graph."""

from playwright.sync_api import expect


def expect_boxes(page, names):
    expect(page.locator("#flame-graph div")).to_have_text(names.split())


def check_zooming_and_each_way_back(page, _):
    for go_back in [page.go_back, lambda: page.click("#flame-reset"), lambda: page.click("#box-0")]:
        page.locator("#flame-graph div", has_text="parse").click()
        expect_boxes(page, "all main parse copy")
        go_back()
        expect_boxes(page, "all main render parse [lock] copy copy")


def check_the_keyboard_selects_and_zooms(page, _):
    page.focus("#flame-graph")
    for key in ["ArrowDown", "ArrowDown", "ArrowRight"]:
        page.keyboard.press(key)
    expect(page.locator("#flame-selection")).to_contain_text("parse app; 600 ms, 48.0%; self 400 ms, 32.0%")
    page.keyboard.press("Enter")
    expect_boxes(page, "all main parse copy")
    page.keyboard.press("Escape")
    expect(page.locator("#flame-graph [aria-selected]")).to_have_text("main")


def check_a_search_sums_its_matches_and_steps_through_them(page, _):
    page.press("#flame-graph", "/")
    page.keyboard.type("COP")
    expect(page.locator("#flame-graph .match")).to_have_count(2)
    expect(page.locator("#flame-matches")).to_contain_text("300 ms, 24.0%, in 2 places")
    for caller in ["parse", "render"]:
        page.keyboard.press("Enter")
        expect_boxes(page, f"all main {caller} copy")
    page.click("text=all its callers")
    expect_boxes(page, "copy parse render main main")
    page.hover("#box-1")
    expect(page.locator("#tooltip")).to_contain_text("200 ms")


def check_the_view_of_callers_begins_with_self_time(page, _):
    page.select_option("#flame-view", "callers")
    expect(page.locator("#flame-graph [aria-level='2']")).to_have_text(["parse", "render", "copy", "[lock]"])
