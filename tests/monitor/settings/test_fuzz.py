"""Any settings file either loads or raises a `UsageError` that contains no secret."""

import random
from collections import Counter

from orca_monitor.errors import UsageError
from orca_monitor.settings.loading import load_settings
from orca_monitor.settings.schema import Settings
from orca_monitor.settings.validators import SettingsSection

SETTINGS = """\
data_dir = "data"
secret_key = "hub.secret"
[[sources]]
name = "north"
device = "Scarlett"
rate_hz = 48000
gpsd = "127.0.0.1:2947"
listen = "[::1]:5560"
allowed_keys = ["hub.key"]
[[sources]]
name = "south"
url = "https://me:hunter2@example.org/latest.txt"
[[sources]]
name = "old"
file = "a.wav"
start_time = 2026-06-01T12:00:00Z
[[notify]]
url = "json://me:hunter2@example.org"
[encounters]
within_s = 120
[records]
clips_gb = 10
[metrics]
host = "127.0.0.1"
"""
KEYS = sorted({key for section in SettingsSection.__subclasses__() for key in section.model_fields})
VALUES = [
    *(
        "0",
        "-1",
        "1e308",
        "nan",
        "inf",
        "true",
        "9" * 30,
        "0x7fffffffffffffff",
        "[]",
        "{}",
        "[[1]]",
    ),
    *('""', '"\\u0000"', '"\\n"', '"~nobody/é"', '"[:::]:1"', '"http://["', '"a..b:1"', '"a:٣"'),
    *("0001-01-01T00:00:00+23:00", "12:00:00", "2026-06-01", f'"{"a" * 5000}"', "[" * 2000),
    *('"json://me:hunter2@example.org"', '["http://me:hunter2@h:x"]', '{a = "h://hunter2"}'),
]


def mutate_settings(rng):
    lines = SETTINGS.splitlines()
    for _ in range(rng.randint(1, 2)):
        index, mutation = rng.randrange(len(lines)), rng.randrange(5)
        if mutation == 0:
            lines.insert(index, f"{rng.choice(KEYS)} = {rng.choice(VALUES)}")
        elif mutation == 1:
            lines.insert(rng.randrange(len(lines)), lines.pop(index))
        elif mutation == 2:
            del lines[index]
        else:
            lines[index] = f"{lines[index].split()[0]} = {rng.choice(VALUES)}"
    content = bytearray("\n".join(lines).encode())
    if rng.random() < 0.2:
        content[rng.randrange(len(content))] = rng.randrange(256)
    return content


def test_mutated_settings_load_or_raise_usage_error_without_secrets(tmp_path):
    rng, outcomes, path = random.Random(0), Counter(), tmp_path / "station.toml"
    for _ in range(4_000):
        path.write_bytes(content := mutate_settings(rng))
        try:
            outcomes[type(load_settings(path))] += 1
        except UsageError as error:
            outcomes[UsageError] += 1
            assert str(error).startswith(f"{path}: "), content
            assert "hunter2" not in str(error), content
    assert min(outcomes[Settings], outcomes[UsageError]) > 100
