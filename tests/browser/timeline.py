"""What a reader does with the timeline."""

from playwright.sync_api import expect

# The share of the bars of a track's first row that is painted, in the middle of the view, where there is no grid line.
PAINTED_SHARE = """track => {
    const canvas = track.parentElement.querySelector('canvas');
    const { data } = canvas.getContext('2d').getImageData(canvas.width / 2, track.offsetTop + 20, 50, 17);
    return data.filter((_, index) => index % 4 == 3).reduce((sum, alpha) => sum + alpha / 255, 0) / (50 * 17);
}"""


def point_in(page, track, across):
    page.locator("#timeline-view").scroll_into_view_if_needed()
    box = page.locator(".track", has_text=track).bounding_box()
    return box["x"] + across * box["width"], box["y"] + 28


def check_queues_spans_and_waits_share_it_and_are_drawn_to_scale(page, _):
    labels = [f"rank 0, queue {queue}" for queue in ["1 on gpu", "2 on gpu", "3 on gpu, out of order"]]
    labels += ["rank 0, thread 100", "rank 0, thread 100, waits", "rank 1, thread 200"]
    expect(page.locator(".track")).to_have_text(labels)
    expect(page.locator("#timeline .warning")).to_contain_text("99 waits are only in the totals")
    kernels, transfers = (page.locator(".track").nth(index).evaluate(PAINTED_SHARE) for index in [0, 1])
    assert 0.45 < kernels < 0.55 and transfers < 0.01, (kernels, transfers)


def check_the_pointer_names_an_event_and_zooms_to_it(page, _):
    point = point_in(page, "waits", 0.5)
    page.mouse.move(*point)
    expect(page.locator("#tooltip")).to_contain_text("lock in render76.0 ms, from 120")
    page.mouse.dblclick(*point_in(page, "queue 2", 0.5))
    expect(page.locator("#timeline-selection")).to_contain_text("WRITE_BUFFER 17 ns")
    expect(page.locator("#timeline-selection")).to_contain_text("4.00 KiB")
    expect(page.locator("#timeline-status")).to_contain_text("Showing 26 ns of 300 ms")
    page.go_back()
    expect(page.locator("#timeline-status")).to_contain_text("Showing 300 ms")


def check_the_wheel_zooms_and_a_drag_pans(page, _):
    page.mouse.move(*point_in(page, "queue 1", 0.5))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -50)
    page.keyboard.up("Control")
    expect(page.locator("#timeline-axis span").first).to_have_text("60 ms")
    page.mouse.down()
    page.mouse.move(*point_in(page, "queue 1", 0.95))
    page.mouse.up()
    expect(page.locator("#timeline-axis span").first).to_have_text("0 ms")


def check_a_table_leads_to_the_longest_event_and_the_keyboard_to_its_neighbours(page, _):
    page.locator("#commands tr", has_text="blur").locator(".to-timeline").click()
    expect(page.locator("#timeline-status")).to_contain_text("Found 3000 events, 150 ms in all")
    page.click("#timeline-longest")
    expect(page.locator("#timeline-selection")).to_contain_text("blur 90.0 us, from 123.4000 ms")
    page.press("#timeline-view", "ArrowRight")
    expect(page.locator("#timeline-selection")).to_contain_text("blur 50.0 us, from 123.5000 ms")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#timeline-selection")).to_contain_text("WRITE_BUFFER")
    page.keyboard.press("Escape")
    expect(page.locator("#timeline-status")).to_contain_text("Showing 300 ms")
