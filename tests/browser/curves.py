"""What a reader does with the recommendation and the causal curves."""

import re

from playwright.sync_api import expect


def card(page, name):
    return page.locator("article", has=page.locator("h3", has_text=name))


def titles(page):
    return [title.split("::")[-1] for title in page.locator("article h3").all_inner_texts()]


def check_the_recommendation_leads_to_its_line_and_its_box(page, _):
    expect(page.locator("h1")).to_have_text("Optimise parse")
    page.click("#answer .to-source")
    expect(page.locator("tr:focus")).to_contain_text("statement_20(")
    expect(page.locator("tr:focus")).to_be_in_viewport()
    page.go_back()
    page.click("#answer .to-flame")
    expect(page.locator("#flame-graph [aria-selected]")).to_have_text("parse")
    expect(page.locator("#flame-graph:focus")).to_be_in_viewport()


def check_a_chart_gives_figures_on_hover_on_focus_and_in_a_table(page, _):
    chart = card(page, "parse").locator(".curve > svg")
    chart.hover()
    expect(page.locator("#tooltip")).to_contain_text("50% fasterGain +20.0%, interval +")
    chart.press("ArrowRight")
    expect(page.locator("#tooltip")).to_contain_text("75% fasterGain +30.0%")
    card(page, "parse").locator("summary").click()
    expect(card(page, "parse").locator(".figures td:nth-child(2)")).to_have_text(["+10.0%", "+20.0%", "+30.0%"])


def check_what_is_beyond_a_chart_is_marked_until_the_chart_is_fitted(page, _):
    expect(card(page, "lucky").locator(".cut-value")).to_have_text("+45.0%")
    expect(card(page, "noisy").locator(".cut").first).to_be_visible()
    expect(card(page, "parse").locator(".cut")).to_have_count(0)
    page.select_option("#scale", "own")
    expect(page.locator(".cut")).to_have_count(0)


def check_cards_are_ordered_by_the_gain_they_show_and_can_be_hidden(page, _):
    page.select_option("#order", "gain")
    expect(page.locator(".quoted b")).to_have_text(["+45.0%", "+20.0%", "+5.0%", "0.0%", "-45.0%"])
    card(page, "lucky").locator(".hide").click()
    assert titles(page) == ["parse", "noisy", "solve (solver.cpp:120)", "contended"]
    page.select_option("#verdict", label="Would make it slower")
    assert titles(page) == ["contended"]
    page.select_option("#verdict", "")
    page.click("#unhide")
    assert titles(page)[0] == "lucky"


def check_the_controls_and_the_cards_agree_after_back(page, _):
    page.select_option("#order", "name")
    page.fill("#search", "n")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#order")).to_have_value("name")
    expect(page.locator("#search")).to_have_value("n")
    expect(page.locator("article h3")).to_have_text([re.compile("solve"), "contended", "noisy"])
