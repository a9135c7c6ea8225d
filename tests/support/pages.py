"""Locators and waits for the console's pages."""

import re

from playwright.sync_api import expect

from tests.support.console import HOUR_MS, NOON_MS
from tests.support.programs import wait_until

MARKUP = "<img src=x onerror=alert(1)>"
FIRST_HOUR_ROUTE = f"history?length=1+h&until={NOON_MS + HOUR_MS}"
_COUNT_COLORS_SCRIPT = """(canvas) => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer
)).size"""
_FIND_LAYOUT_FAULTS_SCRIPT = """() => [...document.querySelectorAll(
    "button, .button, nav a, select, summary, label.switch, .row, .lane:not(.effort) .track"
)].filter((element) => {
    const { width, height, right } = element.getBoundingClientRect();
    const isCut = element.scrollWidth > element.clientWidth + 1 && !element.matches(".track");
    const isSmall = Math.min(width, height) < 44;
    return element.checkVisibility() && (isSmall || isCut || right > innerWidth);
}).map((element) => element.outerHTML)"""
AUDIO_SPY_SCRIPT = """
    window.playedBuffers = [];
    const { start, stop } = AudioBufferSourceNode.prototype;
    AudioBufferSourceNode.prototype.start = function (startS = 0) {
        const samples = this.buffer.getChannelData(0);
        this.record = {
            isLooping: this.loop,
            peak: samples.reduce((peak, value) => Math.max(peak, value), 0),
            delayS: startS + this.buffer.duration - this.context.currentTime,
            durationS: this.buffer.duration,
        };
        const endS = startS + this.buffer.duration;
        this.addEventListener("ended", () => {
            this.record.wasPlayed = this.context.currentTime > endS - 0.1;
        });
        playedBuffers.push(this.record);
        start.call(this, startS);
    };
    AudioBufferSourceNode.prototype.stop = function () {
        this.record.isLooping = false;
        stop.call(this);
    };
"""
"""Records each buffer that a page plays, in `playedBuffers`."""


def get_button(page, name):
    """Return the button whose name starts with the regular expression `name`."""
    return page.get_by_role("button", name=re.compile(f"^{name}"))


def get_selected_row(page):
    return page.locator(".segment-list .row[aria-current=true]")


def open_review(page, console, query=""):
    """Open the Review page, and wait until a segment is selected."""
    page.goto(f"{console.url}#review?{query}")
    expect(get_selected_row(page)).to_be_visible()


def wait_for_saves(page):
    expect(page.locator("#save-status")).to_have_attribute("hidden", "")


def wait_for_drawing(canvas, min_color_count):
    wait_until(lambda: canvas.evaluate(_COUNT_COLORS_SCRIPT) > min_color_count, "a drawn canvas")


def assert_layout_fits(page):
    """Check for overflow, clipped labels and targets under 44 px, at 200% and 100% text size."""
    for font_size in "200%", "100%":
        page.evaluate("(size) => document.documentElement.style.fontSize = size", font_size)
        width = page.evaluate("document.documentElement.scrollWidth")
        assert width <= page.viewport_size["width"], page.url
        assert page.evaluate(_FIND_LAYOUT_FAULTS_SCRIPT) == [], page.url
