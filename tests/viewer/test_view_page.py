"""The viewer's page in headless Chromium, against a live writer."""

import io
import re

import h5py
import numpy as np
import volstream
from PIL import Image
from playwright.sync_api import expect

expect.set_options(timeout=30_000)

# Frame n is dark but for band n of four, counted from the left.
FRAME = "out.append('/frames', np.tile(np.arange(1200) // 300 == {0}, (1200, 1)).astype('u1'))"


def button(page, name):
    return page.get_by_role("button", name=name, exact=name in ("Play", "Pause"))


def bright_band(page, step):
    """Which quarter of the heat map is yellow on screen, once it has drawn that step."""
    page.wait_for_selector(f"[data-drawn='{step}']")
    row = np.asarray(Image.open(io.BytesIO(page.locator("figure canvas").screenshot())).convert("RGB"))[150]
    yellow, purple = ((abs(row - np.array(color)).max(1) < 9) for color in ([253, 231, 37], [68, 1, 84]))
    left, *_, right = np.flatnonzero(yellow | purple)
    return int(4 * (np.flatnonzero(yellow).mean() - left) / (right - left))


def test_the_page_follows_a_writer_goes_back_and_sees_it_die(page, view, writer):
    step = writer()
    client = view()
    page.goto(client.url)
    expect(page.get_by_role("status")).to_have_text("live")
    expect(page.get_by_text("no step yet")).to_be_visible()
    for n in range(3):
        step(FRAME.format(n) + f"; out.h5['frames'].attrs['band'] = 'number {n}'")
        assert bright_band(page, n) == n
        expect(page.get_by_label("Attributes")).to_contain_text(f"number {n}")

    expect(button(page, "late")).to_have_count(0)
    step(FRAME.format(3) + "; out.write('/late', [1.5, 4, 2])")
    expect(button(page, "late")).to_be_visible()

    slider = page.get_by_role("slider", name="Step", exact=True)
    slider.fill("1")
    assert bright_band(page, 1) == 1
    expect(button(page, "late")).to_have_count(0)
    expect(page.get_by_label("Attributes")).to_contain_text("number 1")
    step(FRAME.format(0))
    expect(page.get_by_label("Steps", exact=True)).to_contain_text("step 1 of 0\N{EN DASH}4")

    button(page, "Play").click()
    assert bright_band(page, 4) == 0
    expect(button(page, "Follow live")).to_have_attribute("aria-pressed", "true")
    button(page, "Pause").click()
    step(FRAME.format(2))
    expect(page.get_by_label("Steps", exact=True)).to_contain_text("step 4 of 0\N{EN DASH}5")
    button(page, "Follow live").click()
    assert bright_band(page, 5) == 2

    button(page, "late").click()
    expect(page.get_by_role("figure", name="Line")).to_be_visible()
    page.get_by_role("tab", name="Table").click()
    expect(page.get_by_role("cell")).to_have_text(["1.5", "4.0", "2.0"])
    slider.fill("0")
    expect(page.get_by_text("This step has no such object")).to_be_visible()

    step.kill()
    expect(page.get_by_role("status")).to_have_text("crashed")
    client.process.kill()
    expect(page.get_by_role("status")).to_have_text("disconnected")


def test_only_the_pixels_that_are_shown_are_sent_and_zooming_brings_the_rest(page, view):
    with volstream.create("run.h5") as out, out.step():
        out.write("/image", np.add.outer(10_000 * np.arange(1000), np.arange(1500)).astype("i4"))
    sizes = []
    page.on("response", lambda got: "/image?" in got.url and sizes.append(int(got.headers["content-length"])))
    page.goto(view().url)
    expect(page.get_by_role("status")).to_have_text("closed")
    expect(page.locator("figcaption")).to_have_text(re.compile("mean of [34] . [34]"))
    box = page.locator("figure canvas").bounding_box()
    x, y = box["x"] + 0.7 * box["width"], box["y"] + 0.4 * box["height"]
    page.mouse.move(x, y)
    page.keyboard.down("Control")
    page.mouse.down()
    page.mouse.move(x + 40, y + 30, steps=2)
    page.mouse.up()
    page.keyboard.up("Control")
    expect(page.locator("figcaption")).to_have_text("every element")
    assert max(sizes) <= 64 + 4 * box["width"] * box["height"]

    def hover():
        tooltip = page.get_by_text(re.compile(r"^x=\d+, y=\d+: \d+$"))
        while not tooltip.is_visible():
            page.mouse.move(x, y)
            page.mouse.move(x - 5, y)
        return map(int, re.findall(r"\d+", tooltip.inner_text()))

    column, row, value = hover()
    assert column > 750 and value == 10_000 * row + column

    page.get_by_label("Values").get_by_role("combobox", name="x", exact=True).select_option("0")
    expect(page.locator("figcaption")).to_contain_text("mean")
    page.get_by_role("tab", name="Table").click()
    expect(page.get_by_role("row").last.get_by_role("cell").nth(1)).to_have_text("11499")


def test_names_and_attributes_are_text_here_and_in_h5webs_own_app(page, view):
    markup = "<img src=x onerror='throw 1'> a+b&c#%41?"
    with volstream.create("run.h5") as out:
        for n in range(2):
            with out.step():
                out.h5.pop(markup, None)
                out.h5.create_dataset(markup, data=f"{markup} {n}")
                out.h5[markup].attrs[markup] = markup
                out.write("/records", np.array([(n, 2.5, True)], "i8, f4, ?"))
        with out.step():
            out.h5[b"caf\xe9"] = "in Latin-1"
            out.h5["lost"] = h5py.SoftLink("/nowhere")
            plot = out.h5.create_group("plot")
            plot.attrs.update(NX_class="NXdata", signal="counts")
            plot["counts"] = np.arange(12, dtype=">u2").reshape(3, 4)
    page.goto(view().url)
    button(page, "caf").click()
    expect(page.locator(".scalar")).to_have_text("in Latin-1")
    button(page, markup).click()
    expect(page.get_by_label("Attributes").locator("dt, dd")).to_have_text([markup, markup])
    page.reload()
    expect(page.locator(".scalar")).to_have_text(f"{markup} 1")
    expect(page.locator("img")).to_have_count(0)

    button(page, "Open in H5Web").click()
    expect(page.get_by_text(f"{markup} 1")).to_be_visible()
    page.get_by_role("treeitem", name="plot").click()
    expect(page.get_by_role("figure", name="counts")).to_be_visible()
    page.get_by_role("treeitem", name="records").click()
    expect(page.get_by_role("gridcell").first).to_have_text(re.compile("^1"))
    page.get_by_role("slider", name="Step", exact=True).fill("0")
    expect(page.get_by_role("treeitem", name="plot")).to_have_count(0)
    expect(page.get_by_role("gridcell").first).to_have_text(re.compile("^0"))
    expect(page.locator("img")).to_have_count(0)
