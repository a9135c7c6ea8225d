from pathlib import Path

import pytest

from orca_monitor.analysis.pipeline import MAX_CONTEXT_S
from orca_monitor.errors import UsageError
from orca_monitor.inference.model_set import ModelConfig
from orca_monitor.settings.loading import get_source, load_settings
from orca_monitor.settings.schema import SourceSettings
from orca_monitor.station.detect.storage import COMMIT_INTERVAL_S
from orca_monitor.transport.publisher import READ_AHEAD_FRACTION

CONFIGS = Path(__file__).parents[3] / "configs"
DEVICE_SOURCE = '[[sources]]\ndevice = "hydro"\n'
TWO_SOURCES = f'{DEVICE_SOURCE}name = "north"\n{DEVICE_SOURCE}name = "south"\n'


@pytest.fixture
def load_toml(tmp_path):
    def load_toml(text, *args, **options):
        (tmp_path / "station.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "station.toml", *args, **options)

    return load_toml


@pytest.mark.parametrize("name", ["shore.toml", "boat.toml"])
def test_example_configs_are_valid_and_bind_to_loopback(name):
    assert load_settings(CONFIGS / name).metrics.host.is_loopback


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f"{DEVICE_SOURCE}[detect]\ntreshold = 0.5",
            'detect.treshold: unknown setting; did you mean "thr',
        ),
        (
            f"{DEVICE_SOURCE}threshold = 0.5",
            "sources[0].threshold: unknown setting; it belongs in another",
        ),
        ('[[source]]\ndevice = "a"', 'source: unknown setting; did you mean "sources"'),
        ('[sources]\ndevice = "a"', "write [[sources]]"),
        (
            f"{DEVICE_SOURCE}rate_hz = 48",
            "sources[0].rate_hz: should be greater than or equal to 16000",
        ),
        (f"{DEVICE_SOURCE}channels = true", "sources[0].channels"),
        (f"{DEVICE_SOURCE}[detect]\nthreshold = 50", "detect.threshold"),
        (f"{DEVICE_SOURCE}[detect]\nthreshold = nan", "detect.threshold"),
        (f'{DEVICE_SOURCE}file = "a.wav"', "sources[0]: expected exactly one of"),
        (f"{DEVICE_SOURCE}speed = 2", "remove speed"),
        ('[[sources]]\nfile = "a.wav"\nchannels = 2', "remove channels"),
        (f'{DEVICE_SOURCE}name = "../north"', "sources[0].name"),
        (DEVICE_SOURCE * 2, 'sources[1].name: "hydrophone" is a duplicate'),
        (f"{DEVICE_SOURCE}metrics_port = 9470", "sources[0].metrics_port: 9470 is a duplicate"),
        (f"{DEVICE_SOURCE}[metrics]\nport = 65535", "above 65535"),
        (f'{DEVICE_SOURCE}[metrics]\nhost = "all"', "metrics.host"),
        (
            f"{DEVICE_SOURCE}[encounters]\nmin_sound_s = 200",
            "encounters: min_sound_s (200) must be at most within_s",
        ),
        (
            f"{DEVICE_SOURCE}[encounters]\nquiet_s = 60",
            "encounters: quiet_s (60) must be at least within_s",
        ),
        (f'{DEVICE_SOURCE}listen = "0.0.0.0:5560"', "listen and allowed_keys require each other"),
        ('[[sources]]\nremote = "a:1"\nremote_key = "a.key"', "secret_key: missing"),
        (f'{DEVICE_SOURCE}gpsd = "localhost"', "sources[0].gpsd: expected a host and a port"),
        (f"{DEVICE_SOURCE}sensitivity_db = 170", "sources[0].sensitivity_db"),
        (f'{DEVICE_SOURCE}[notify]\nurl = "json://a"', "write [[notify]]"),
        (f'{DEVICE_SOURCE}[[notify]]\nname = "phone"', "notify[0].url: missing"),
        ("", "sources: missing"),
        ("data_dir = /var/orca", "line 1"),
        pytest.param("#" * 2_000_000, "larger than 1 MiB", id="huge"),
    ],
)
def test_invalid_setting_is_rejected_with_its_key(load_toml, text, message):
    with pytest.raises(UsageError, match=r"station\.toml: ") as raised:
        load_toml(text)
    assert message in str(raised.value)


def test_bom_and_crlf_are_accepted(load_toml):
    assert load_toml("\ufeff" + DEVICE_SOURCE.replace("\n", "\r\n")) == load_toml(DEVICE_SOURCE)


def test_paths_resolve_against_settings_file_and_options_against_working_directory(
    load_toml, tmp_path
):
    settings = load_toml('data_dir = "a"\n[[sources]]\nfile = "b.wav"', detect={"model": Path("c")})
    assert (settings.data_dir, settings.sources[0].file) == (tmp_path / "a", tmp_path / "b.wav")
    assert settings.detect.model == Path.cwd() / "c"


def test_options_override_only_their_keys(load_toml):
    options = {"metrics": {"port": 0}, "detect": {"threshold": None}}
    settings = load_toml(
        f"{DEVICE_SOURCE}[detect]\nthreshold = 0.7\n[metrics]\nport = 1234", **options
    )
    assert (settings.metrics.port, settings.detect.threshold) == (0, 0.7)


def test_input_option_retains_applicable_settings(load_toml):
    text = f'{DEVICE_SOURCE}name = "north"\nchannels = 2'
    device, file = load_toml(text, "Scarlett").sources[0], load_toml(text, "a.wav").sources[0]
    assert (device.name, device.device, device.channels) == ("north", "Scarlett", 2)
    assert (file.name, file.device, file.file) == ("north", None, Path.cwd() / "a.wav")


def test_capture_ports_follow_metrics_port(load_toml):
    settings = load_toml(TWO_SOURCES)
    assert [settings.get_capture_port(source) for source in settings.sources] == [9471, 9472]


@pytest.mark.parametrize("name", [None, "east"])
def test_missing_or_unknown_source_name_is_rejected(load_toml, name):
    with pytest.raises(UsageError, match="north, south"):
        get_source(load_toml(TWO_SOURCES), name)


def test_unpaced_ring_buffer_covers_the_context_of_a_restart():
    source = SourceSettings(simulator_seed=0, unpaced=True, ring_s=30)
    assert source.ring_s * (1 - READ_AHEAD_FRACTION) >= MAX_CONTEXT_S + COMMIT_INTERVAL_S
    with pytest.raises(UsageError, match="ring_s: unpaced requires at least 30, not 29"):
        load_settings(None, sources=[{"simulator_seed": 0, "unpaced": True, "ring_s": 29}])


@pytest.mark.parametrize("value", ["false", "False", "none", "NONE", "false.onnx"])
def test_call_type_model_option_means_the_same_in_run_and_scan(value):
    station = load_settings(None, "USB", detect={"call_type_model": value}).detect
    scan = ModelConfig.from_options(None, None, None, value, "auto")
    assert station.call_type_model == scan.call_types
    assert (scan.call_types is False) == (value != "false.onnx")


def test_input_file_is_stored_apart_from_a_live_station(tmp_path):
    config = tmp_path / "shore.toml"
    config.write_text('data_dir = "shore"\n[[sources]]\ndevice = "USB"')
    assert load_settings(config, "old.wav").data_dir == tmp_path / "shore/recordings"
    default_directory = load_settings(None, "USB").data_dir
    assert load_settings(None, "old.wav").data_dir == default_directory / "recordings"
    assert load_settings(config, "old.wav", data_dir=tmp_path).data_dir == tmp_path


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"time_zone": "Pacific"}, "time_zone: Pacific: unknown time zone"),
        ({"console": {"public_url": "https://me:secret@example.org"}}, "without a password"),
        ({"notify": [{"url": "json://a", "previous_names": ["notices"]}]}, "more than once"),
    ],
)
def test_invalid_notification_settings_are_rejected(options, expected_error):
    with pytest.raises(UsageError, match=expected_error):
        load_settings(None, "USB", **options)
