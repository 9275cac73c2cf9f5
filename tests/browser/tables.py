"""What a reader does with the tables, and with the charts of benchmarks, ranks and memory."""

from playwright.sync_api import expect


def names(page, table):
    return page.locator(f"#{table} td:first-child > code")


def figures(page, table, name, *titles):
    row = page.locator(f"#{table} tbody tr", has_text=name)
    return [row.locator(f"[data-title='{title}']").inner_text() for title in titles]


def check_a_table_sorts_by_value_and_filters(page, _):
    # As text, 51.0 us would come between 150 ms and 85.0 ms.
    page.click("#commands th >> text=Total")
    expect(names(page, "commands")).to_have_text(["blur", "sum", "WRITE_BUFFER"])
    page.click("#commands th >> text=Total")
    expect(names(page, "commands")).to_have_text(["WRITE_BUFFER", "sum", "blur"])
    page.fill("#functions-filter", "REN")
    expect(names(page, "functions")).to_have_text(["render"])


def check_kernels_are_told_from_regions_and_summed_by_name(page, _):
    assert figures(page, "spans", "flux", "Kind", "Count", "Wall clock") == ["kernel (for)", "4", "260 ms"]
    assert figures(page, "spans", "step", "Kind", "Self") == ["region", "40.0 ms"]
    page.click("#call-tree th >> text=Self")
    expect(names(page, "call-tree")).to_have_text(["setup", "flux", "step", "flux"])
    page.fill("#call-tree-filter", "step")
    expect(names(page, "call-tree")).to_have_text(["step"])
    page.fill("#call-tree-filter", "kernel")
    expect(names(page, "call-tree")).to_have_count(4)


def check_spans_commands_and_waits_have_percentiles_and_histograms(page, _):
    for table, name, expected in [
        ("spans", "flux", [15, 180]),
        ("commands", "blur", [50, 50]),
        ("held-up", "lock", [1, 76]),
    ]:
        shown = [float(text.split()[0]) for text in figures(page, table, name, "p50", "p99")]
        assert all(abs(one / other - 1) < 0.025 for one, other in zip(shown, expected, strict=True)), (table, shown)
    page.press("#held-up .plot", "Home")
    expect(page.locator("#tooltip")).to_contain_text("98 of 100, 98.0%2.0% take longer")


def check_each_rank_and_each_run_has_its_figure(page, _):
    assert figures(page, "imbalance", "flux", "Excess", "Slowest rank") == ["65.0 ms", "1"]
    page.locator("#imbalance tr", has_text="flux").locator(".plot").press("End")
    expect(page.locator("#tooltip")).to_have_text("Rank 1195 ms")
    page.hover("#bench .plot")
    expect(page.locator("#tooltip")).to_have_text("Run 2310 ms")


def check_heat_maps_have_a_scale_and_false_sharing_leads_to_its_line(page, _):
    by_index = page.locator(".heat-map").last
    expect(by_index.locator(".scale")).to_contain_text("14 samples in a cell")
    by_index.locator(".plot").press("ArrowRight")
    expect(page.locator("#tooltip")).to_have_text("7 samples, 33.3%column 1row 0")
    expect(page.locator(".sharing")).to_contain_text("False sharing in counters")
    expect(page.locator(".cache-line .series1")).to_have_count(16)
    page.click(".sharing .to-source")
    expect(page.locator("tr:focus")).to_contain_text("statement_61(")
