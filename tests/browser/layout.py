"""The page in both themes, on a phone and in print. Each leaves a screenshot."""

import base64

# The cells and titles whose text is wider than they are, or that reach beyond their section.
CUT = """() => [...document.querySelectorAll('td, h3, .totals b, .meter b')].filter(cell =>
    cell.checkVisibility() && (cell.scrollWidth > cell.clientWidth + 1 ||
    cell.getBoundingClientRect().right > cell.closest('section').getBoundingClientRect().right)
).map(cell => cell.textContent)"""

# The colour at the middle of a picture.
MIDDLE_PIXEL = """async base64 => {
    const picture = await createImageBitmap(new Blob([Uint8Array.from(atob(base64), one => one.charCodeAt(0))]));
    const context = new OffscreenCanvas(picture.width, picture.height).getContext('2d');
    context.drawImage(picture, 0, 0);
    return [...context.getImageData(picture.width / 2, picture.height / 2, 1, 1).data].slice(0, 3);
}"""


def style(page, selector, name):
    return page.locator(selector).first.evaluate("(one, name) => getComputedStyle(one)[name]", name)


def check_nothing_is_cut_in_any_window(page, screenshots):
    text_colours = set()
    for width, scheme, media in [(1280, "light", "screen"), (390, "dark", "screen"), (720, "dark", "print")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme, media=media)
        page.screenshot(path=screenshots / f"known-{width}-{scheme}-{media}.png", full_page=True)
        assert page.evaluate(CUT) == [], page.evaluate(CUT)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        text_colours.add(style(page, "body", "color"))
    assert len(text_colours) == 2, "print has the light theme"

    # Printing leaves out the background of every element that lacks this property.
    for selector in ["#box-1", ".bar i", ".bars .used", ".scale i"]:
        assert style(page, selector, "printColorAdjust") == "exact"
    red, _, blue = page.evaluate(MIDDLE_PIXEL, base64.b64encode(page.locator("#box-1").screenshot()).decode())
    assert blue > red + 20
