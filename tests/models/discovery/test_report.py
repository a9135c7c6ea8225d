import csv
import json

import pytest
from playwright.sync_api import expect

from orca_models.discovery import report
from tests.support.catalog import read_csv_rows, run_orca_train

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def output_directory(clips, tmp_path_factory):
    """One clip is mislabeled, and names resemble markup and formulas."""
    directory = tmp_path_factory.mktemp("report")
    with (directory / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", "call_type", "group"])
        for path in sorted(clips.glob("*/*.wav")):
            name = "rising" if path.stem == "falling0" else path.parent.name
            writer.writerow([path, name.replace("stepped", MARKUP), f"=1+{path.stem[-1]}"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "MAX_CLUSTER_EXAMPLES", 12)
        arguments = directory / "labels.csv", "--clusters", 3, "--output", directory / "output"
        assert run_orca_train("discover", *arguments) == 0
    return directory / "output"


def test_manifest_flags_the_label_error_and_escapes_formulas(output_directory):
    rows = read_csv_rows(output_directory / "calls.csv")
    assert [(row["file"][-12:], row["seems_to_be"]) for row in rows if row["seems_to_be"]] == [
        ("falling0.wav", "falling")
    ]
    assert all(row["group"].startswith("'=") for row in rows)


def test_report_works_offline_and_escapes_markup(output_directory, browser):
    page, requests, errors = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog))
    page.add_init_script(
        "Audio = class extends Audio { constructor() { window.player = super(); } };"
    )
    page.goto((output_directory / "report.html").as_uri())

    expect(page.locator("#clusters button")).to_have_count(12)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    expect(page.locator("#confusion")).to_contain_text("Unsupervised: 94%")
    expect(page.locator("#mislabeled h3")).to_have_text("Labeled rising, resembles falling")
    page.get_by_label("Color by").select_option("type")
    for selector in ("#legend", "#clusters", "#confusion"):
        expect(page.locator(selector)).to_contain_text(MARKUP)

    page.locator("#clusters button").first.click()
    page.wait_for_function("() => window.player.duration > 2")

    data = json.loads(page.locator("#data").text_content())
    index, canvas = int(max(data["media"])), page.locator("canvas")
    size = canvas.evaluate("c => [c.clientWidth, c.clientHeight]")
    x, y = (
        14 + value / 2_000 * (s - 28)
        for value, s in zip(data["coordinates"][index], size, strict=True)
    )
    canvas.hover(position={"x": x, "y": y})
    expect(page.locator("#selected")).to_contain_text(data["locations"][index])

    assert not errors
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_report_shows_the_subtypes_of_a_merged_label(clips, tmp_path):
    rows = [f"{path},merged" for path in sorted(clips.glob("*/*.wav"))]
    (tmp_path / "labels.csv").write_text("\n".join(["file,call_type", *rows]))
    assert run_orca_train("discover", tmp_path / "labels.csv", "--output", tmp_path) == 0
    subtypes = {row["sub_type"] for row in read_csv_rows(tmp_path / "calls.csv")}
    assert (tmp_path / "report.html").read_text().count("<b>Subtype ") == len(subtypes) > 1
