"""Uses a bundle's index.html as a person would."""

import io

import numpy as np
import pytest
from PIL import Image

PHONE = {"width": 390, "height": 664}  # what an iPhone's browser leaves to the page


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def random_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


class Visitor:
    def __init__(self, browser, page):
        self.browser, self.page = browser, page

    def open(self, model, **options):
        return self.go(self.browser.export(model, **options)).settle()

    def go(self, url):
        self.page.goto(self.browser.url + url.removesuffix("model.json"))
        return self

    def settle(self, file=None):
        """Waits for the result, of `file` if one is named."""
        if file:
            self.page.wait_for_selector(f"#feeds p:text-is('{file}')")
        self.page.wait_for_selector("#results:not(.stale) .view *")
        return self

    def drop(self, content, name="picture.png", on="body"):
        self.page.eval_on_selector(
            on,
            """(target, [bytes, name]) => {
              const dataTransfer = new DataTransfer();
              dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
              target.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
            }""",
            [list(content), name],
        )

    def give(self, pixels, name="picture.png", on="body"):
        self.drop(png(pixels), name, on)
        return self.settle(name)

    def choose(self, menu, option):
        self.page.get_by_role("combobox", name=menu).select_option(label=option)
        return self.settle()

    def type(self, field, text):
        self.page.get_by_label(field).fill(text)
        self.page.keyboard.press("Enter")
        return self.settle()

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_inner_texts()]

    def pixels(self, selector="#results canvas"):
        """As [height, width, 3]."""
        self.page.wait_for_selector(selector)
        width, height, values = self.page.eval_on_selector(
            selector,
            """(canvas) => {
              const { width, height } = canvas;
              return [width, height, [...canvas.getContext("2d").getImageData(0, 0, width, height).data]];
            }""",
        )
        return np.reshape(values, (height, width, 4))[..., :3]

    def saved(self, button):
        """The path of the file that a button downloads, and the name that it suggests."""
        with self.page.expect_download() as started:
            self.page.get_by_role("button", name=button).click()
        return started.value.path(), started.value.suggested_filename


@pytest.fixture
def visitor(browser):
    page, errors = browser.chromium.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield Visitor(browser, page)
    page.close()
    assert errors == []
