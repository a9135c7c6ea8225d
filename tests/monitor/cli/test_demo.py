import signal

import pytest

from tests.support.command import get_metric_value, http_get, run_in_terminal
from tests.support.console import read_console_url

pytestmark = pytest.mark.slow


def test_piped_demo_prints_json_lines_and_marks_metrics_as_simulated(start_monitor):
    demo = start_monitor("demo")
    assert "Orca monitor" in http_get(read_console_url(demo))
    url = demo.wait_for_event("detect_started")["metrics"]
    segment = demo.wait_for_event("segment")
    label = segment["behavior"]["label"]
    assert segment["simulated"] is segment["behavior"]["simulated"] is True
    assert get_metric_value(url, "orca_behavior_total", label=label, simulated="true") >= 1
    assert get_metric_value(url, "orca_inference_seconds_count", task="behavior") >= 1
    assert demo.wait_for_exit(signal.SIGINT) == (0, "")
    assert demo.get_process_ids() == []


def test_terminal_demo_shows_live_view_and_leaves_no_files(tmp_path):
    env = {"TMPDIR": str(tmp_path)}
    demo, output = run_in_terminal("demo", "--seconds", 7, stream="stdout", env=env)
    assert demo.returncode == 0
    for expected in ("Metrics: http://127.0.0.1:", "orca score", "behavior: ", "(simulated)"):
        assert expected in output
    assert list(tmp_path.glob("orca-demo-*")) == []
