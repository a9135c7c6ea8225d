"""A private PulseAudio server, which gives PortAudio a real, paced device called "hydro"."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.programs import TIMEOUT_S, require_programs, wait_until


class SoundServer:
    def __init__(self, sample_format="s16le"):
        self._sink = f"sink_name=hydro format={sample_format} rate=48000 channels=2 norewinds=1"

    def __enter__(self):
        require_programs("pulseaudio", "paplay", "pactl")
        self._directory = tempfile.TemporaryDirectory(prefix="pa-")  # Socket paths must be short.
        home = Path(self._directory.name)
        self.set_device_names("hydro")
        self._socket = home / "p.sock"
        self.env = os.environ | {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(home),
            "PULSE_SERVER": f"unix:{self._socket}",
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home}/none",
            "JACK_NO_START_SERVER": "1",
        }
        self.start_server()
        return self

    def __exit__(self, *_):
        self.kill_server()
        self._directory.cleanup()

    def set_device_names(self, *names):
        """Define ALSA devices in index order. All but "hydro" record from another sink."""
        sinks = {name: "hydro" if name == "hydro" else "other" for name in names}
        lines = (f'pcm.{name} {{ type pulse; device "{sinks[name]}.monitor" }}\n' for name in names)
        Path(self._directory.name, ".asoundrc").write_text("".join(lines))

    def start_server(self):
        self.process = subprocess.Popen(
            [
                *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1"),
                *("--use-pid-file=no", "--disable-shm=yes", "--realtime=no", "--high-priority=no"),
                *("-L", f"module-null-sink {self._sink}"),
                *("-L", "module-null-sink sink_name=other"),
                *("-L", f"module-native-protocol-unix socket={self._socket} auth-anonymous=1"),
            ],
            env=self.env,
            stderr=subprocess.DEVNULL,
        )
        wait_until(lambda: self._run_client("pactl", "info").returncode == 0, "PulseAudio")

    def kill_server(self):
        self.process.kill()
        self.process.wait()

    def play_file(self, path):
        self._run_client("paplay", "--device=hydro", "--latency-msec=1000", path).check_returncode()

    def _run_client(self, *command):
        return subprocess.run(command, env=self.env, capture_output=True, timeout=2 * TIMEOUT_S)
