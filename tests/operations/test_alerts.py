"""The bundled rules and dashboard, in real Prometheus and Alertmanager."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import soundfile
import yaml

from orca_monitor.inference.model import SIMULATED_BEHAVIOR_MODEL
from tests.support.command import http_get
from tests.support.hanging import inject_hang
from tests.support.pipeline import simulate_bouts
from tests.support.programs import full_scale_only, require_programs, reserve_port, wait_until
from tests.support.prometheus import CONFIGS, get_firing_alerts, run_prometheus

RULES = CONFIGS / "prometheus/rules.yml"
ALERTS = re.findall(r"- alert: (\w+)", RULES.read_text())

pytestmark = pytest.mark.slow


def get_metrics_urls(run):
    return run.get_metrics_url(), run.get_metrics_url("capture")


def test_calls_and_device_loss_each_raise_their_alert(
    start_monitor, make_station, sound_server, webhook, tmp_path
):
    soundfile.write(tmp_path / "calls.wav", simulate_bouts(3)[0], 48_000, "PCM_16")
    run = start_monitor("run", *make_station({"device": "hydro"}).config, env=sound_server.env)
    run.wait_for_event("capture_started")
    with (
        run_prometheus(tmp_path, *get_metrics_urls(run), webhook.address),
        ThreadPoolExecutor() as player,
    ):
        player.submit(sound_server.play_file, tmp_path / "calls.wav")
        wait_until(lambda: "OrcasPresent" in get_firing_alerts(webhook), "OrcasPresent")
        assert get_firing_alerts(webhook) == {"OrcasPresent"}
        sound_server.kill_server()
        wait_until(
            lambda: "OrcaStationDeaf" in get_firing_alerts(webhook), "OrcaStationDeaf", timeout_s=60
        )
    assert webhook.posts[0]["commonAnnotations"]["summary"] == "Orcas heard at hydrophone"


@full_scale_only
def test_hang_in_inference_raises_the_lag_alert(start_monitor, make_station, webhook, tmp_path):
    env, hang_flag = inject_hang(tmp_path, "detector")
    hang_flag.touch()
    run = start_monitor("run", *make_station({"simulator_seed": 0}).config, env=env)
    with run_prometheus(tmp_path, *get_metrics_urls(run), webhook.address):
        wait_until(lambda: get_firing_alerts(webhook), "an alert")
    assert get_firing_alerts(webhook) == {"OrcaDetectorLagging"}


def test_every_rule_passes_promtool_tests_and_is_documented():
    require_programs("promtool")
    tests = RULES.with_name("rules.test.yml")
    result = subprocess.run(["promtool", "test", "rules", tests], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    manual = (CONFIGS.parent / "docs/reference/alerts.md").read_text()
    assert [name for name in ALERTS if name not in tests.read_text() or name not in manual] == []


def test_every_query_of_the_dashboard_and_every_metric_of_the_rules_has_data(
    start_monitor, make_station, tmp_path
):
    dashboard = json.loads((CONFIGS / "grafana/dashboards/orca-monitor.json").read_text())
    provisioned = CONFIGS / "grafana/provisioning/datasources/orca-monitor.yml"
    (source,) = yaml.safe_load(provisioned.read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in dashboard["panels"]} == {source["uid"]}
    (variable,) = dashboard["templating"]["list"]
    series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += [f'{series}{{{label}!=""}}']

    station = make_station(
        {"simulator_seed": 0, "sensitivity_db": -170},
        detect={"behavior_model": SIMULATED_BEHAVIOR_MODEL},
        notify=[{"url": f"json://127.0.0.1:{reserve_port()}"}],
    )
    urls = get_metrics_urls(start_monitor("run", *station.config))
    exported = set(re.findall(r"^# TYPE (\w+)", http_get(urls[0]), re.MULTILINE))
    assert set(re.findall(r"orca_\w+", RULES.read_text())) - exported == set()
    with run_prometheus(tmp_path, *urls) as query:
        for text in queries:
            expression = text.replace("$source", ".*").replace("$__rate_interval", "20s")
            assert wait_until(lambda expression=expression: query(expression), expression)
