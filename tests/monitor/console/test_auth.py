import os

import pytest
from playwright.sync_api import expect

from tests.support.command import run_monitor
from tests.support.console import NOON_MS, SOURCE, run_console
from tests.support.stations import Station
from tests.support.web import serve_http

pytestmark = pytest.mark.slow

TOKEN = "a-long-secret-for-a-test"
NOTE = {"source": SOURCE, "start": NOON_MS, "end": NOON_MS + 1_000, "behaviors": ["milling"]}


@pytest.fixture(scope="module")
def token_console(tmp_path_factory):
    directory = tmp_path_factory.mktemp("locked")
    station = Station(directory, "data", {"simulator_seed": 0}, console={"token": TOKEN})
    with run_console(station.data_directory, *station.config) as console:
        yield console


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(name, 200) for name in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:8470")],
        *[(name, 403) for name in ("other.test", "localhost.other.test", "127.0.0.1.test", "[")],
    ],
)
def test_only_loopback_hosts_are_accepted_without_a_token(console, host, status):
    assert console.client.get("api/live", headers={"host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"},
        {"sec-fetch-site": "same-site"},
    ],
)
def test_cross_site_reads_and_writes_are_rejected(console, headers):
    assert console.client.get("api/reviews.csv", headers=headers).status_code == 403
    assert console.client.post("api/notes", json=NOTE, headers=headers).status_code == 403
    assert console.execute_sql("SELECT * FROM notes") == []


def test_form_websocket_and_unbounded_body_are_rejected(console):
    assert console.client.post("api/filter/preview", data={"a": "b"}).status_code == 415
    assert console.client.post("api/notes", json=NOTE | {"remark": "x" * 70_000}).status_code == 413
    assert console.client.post("api/notes", content=iter([b"{}"])).status_code == 411
    upgrade = {"connection": "upgrade", "upgrade": "websocket", "origin": "http://other.test"}
    assert console.client.get("api/live", headers=upgrade).status_code == 403


def test_browser_allows_only_links_from_another_origin(console, browser):
    markup = f'<!doctype html><iframe src="{console.url}"></iframe><a href="{console.url}">go</a>'
    with (
        serve_http(lambda request: request.send_body(markup.encode())) as other_origin,
        browser.new_context() as context,
    ):
        page = context.new_page()
        page.goto(f"http://{other_origin}/")
        fetch_script = """([url, note]) => Promise.all([
            fetch(url + "api/live"),
            fetch(url + "api/live", {mode: "no-cors"}),
            fetch(url + "api/notes", {mode: "no-cors", method: "POST", body: JSON.stringify(note)}),
        ].map((attempt) => attempt.then(() => "fulfilled", () => "rejected")))"""
        assert page.evaluate(fetch_script, [console.url, NOTE]) == ["rejected"] * 3
        assert page.frames[1].locator("nav").count() == 0
        assert console.execute_sql("SELECT * FROM notes") == []
        page.get_by_role("link").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Not listening")


@pytest.mark.parametrize(
    "escape_kind", ["absolute", "relative", "link", "linked directory", "store"]
)
def test_clip_path_cannot_escape_the_clips_directory(console, tmp_path, escape_kind):
    segment = console.get_segments()[0]
    ((original_path,),) = console.execute_sql("SELECT path FROM clips WHERE id = ?", segment["id"])
    private, link = tmp_path / "private.flac", console.data_directory / "clips/link.flac"
    private.write_bytes((console.data_directory / original_path).read_bytes())
    link.symlink_to(
        {"linked directory": tmp_path, "store": "../station.sqlite"}.get(escape_kind, private)
    )
    paths = {"absolute": str(private), "linked directory": "clips/link.flac/private.flac"}
    paths["relative"] = f"clips/{os.path.relpath(private, link.parent)}"
    update_statement = "UPDATE clips SET path = ? WHERE id = ?"
    console.put_review(segment, "confirmed")
    try:
        console.execute_sql(
            update_statement, paths.get(escape_kind, "clips/link.flac"), segment["id"]
        )
        for part in ("clip", "sound", "spectrogram"):
            assert console.client.get(f"api/segments/{segment['id']}/{part}").status_code == 404
        assert b".flac" not in console.get("reviews.zip").content
    finally:
        console.execute_sql(update_statement, original_path, segment["id"])
        link.unlink()


@pytest.mark.parametrize(
    "path", ["static/%2e%2e/auth.py", "api/segments/..%2fstation.sqlite/clip", "docs"]
)
def test_url_cannot_address_arbitrary_files(console, path):
    assert console.client.get(path).status_code == 404


def test_configured_token_is_required(token_console):
    for path in ("", "api/live", "api/live/audio", "api/reviews.zip", "static"):
        assert token_console.client.get(path).status_code == 401
    for token, status in (TOKEN[:-1], 401), (TOKEN, 200):
        headers = {"authorization": f"Bearer {token}", "host": "boat.local"}
        assert token_console.client.get("api/live", headers=headers).status_code == status


def test_link_from_another_site_survives_sign_in_and_needs_it_only_once(token_console, open_device):
    page = open_device()
    link = f"{token_console.url}#review?source={SOURCE}&view=unsure"
    markup = f'<!doctype html><a href="{link}">go</a>'
    with serve_http(lambda request: request.send_body(markup.encode())) as address:
        for tokens in ["a guess", TOKEN], []:
            page.goto(f"http://{address.replace('127.0.0.1', 'localhost')}/")
            page.get_by_role("link").click()
            for token in tokens:
                expect(page.get_by_role("alert")).to_have_count(tokens.index(token))
                page.get_by_label("Token").fill(token)
                page.get_by_role("button").click()
            expect(page.get_by_role("heading", name="Unsure")).to_be_visible()
            assert page.url == link
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and TOKEN not in str(cookie)


def test_non_loopback_host_requires_a_token(make_station):
    settings = make_station({"simulator_seed": 0}, console={"host": "0.0.0.0"})
    result = run_monitor("console", *settings.config)
    assert (result.returncode, "console.token: missing" in result.stderr) == (2, True)
