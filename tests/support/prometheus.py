"""A real Prometheus and Alertmanager, run with the bundled settings with only the ports changed."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

from tests.support.command import http_get
from tests.support.programs import is_port_open, reserve_port, run_in_background, wait_until

CONFIGS = Path(__file__).parents[2] / "configs"


@contextmanager
def run_prometheus(directory, detect_url, capture_url, webhook=None):
    """Yield a function that returns a query's values, or an empty list until Prometheus is up.

    With a `webhook`, alerts go to it through Alertmanager, at the configured intervals.
    """
    directory = Path(shutil.copytree(CONFIGS / "prometheus", directory / "prometheus"))
    address, manager_port = f"127.0.0.1:{reserve_port()}", reserve_port()
    addresses = {9470: urlsplit(detect_url).netloc, 9471: urlsplit(capture_url).netloc}
    for file in directory / "prometheus.yml", directory / "alertmanager.yml":
        text = file.read_text()
        if not webhook:
            text = text.replace("5s", "1s").replace('"127.0.0.1:9093"', "")
        for port, replacement in (
            addresses | {9093: f"127.0.0.1:{manager_port}", 9480: webhook}
        ).items():
            text = text.replace(f"127.0.0.1:{port}", replacement or "")
        file.write_text(text)

    def run_query(expression):
        try:
            response = http_get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
        except OSError:
            return []
        return [float(series["value"][1]) for series in json.loads(response)["data"]["result"]]

    with ExitStack() as stack:
        if webhook:
            options = "--storage.path=alerts", "--cluster.listen-address="
            command = "prometheus-alertmanager", "--config.file=alertmanager.yml", *options
            listen = f"--web.listen-address=127.0.0.1:{manager_port}"
            stack.enter_context(run_in_background(*command, listen, cwd=directory))
            wait_until(lambda: is_port_open(manager_port), "Alertmanager")
        command = "prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"
        stack.enter_context(
            run_in_background(*command, f"--web.listen-address={address}", cwd=directory)
        )
        yield run_query


def get_firing_alerts(webhook):
    """Return the names of the firing alerts that `webhook` has received."""
    alerts = (alert for post in webhook.posts for alert in post["alerts"])
    return {alert["labels"]["alertname"] for alert in alerts if alert["status"] == "firing"}
