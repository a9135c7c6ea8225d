"""A Debian virtual machine with systemd and an ALSA loopback card, and without a network."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import ExitStack
from pathlib import Path

import soundfile

from tests.support.programs import run_in_background
from tests.support.stations import REPOSITORY_ROOT
from tests.support.tone_detector import make_call_intervals, make_tone_audio

CACHE_DIRECTORY = Path("~/.cache/orca-monitor/systemd-test").expanduser()
PREVIOUS_RELEASE_COMMIT = "20f461f72d116d312e2273e75ece82921a7f54af"  # 0.3.0
RATE_HZ = 16_000
COMMAND_TIMEOUT_S = 900
"""Long enough for pip under software emulation."""
_EMULATION_OPTIONS = (
    "quiet mitigations=off tsc=reliable clocksource=tsc cryptomgr.notests "
    "systemd.mask=getty.target systemd.mask=e2scrub_reap.service"
)
"""These and a CPU model without AVX avoid work that is slow to emulate."""
_PACKAGED_PATHS = (
    *("monitor", "models", "export", "systemd", "pyproject.toml", ".python-version"),
    *("README.md", "LICENSE", "LICENSE-WEIGHTS"),
)
_GUEST_SERVICES = {
    "test-agent": "/opt/orca-monitor/bin/python -I /srv/guest.py",
    "test-player": "/usr/bin/aplay --buffer-time 2000000 --device plughw:0,0 /srv/calls.wav",
    # The host keeps this copy of the log through a power cut.
    "test-log": "sh -c 'journalctl -b -f -n all -o cat _TRANSPORT=stdout + _PID=1 >/dev/ttyS2'",
}


def build_disk_image(path):
    """Write an image with the checkout in /srv/current, and the last release in /srv/previous."""
    script, root = Path(__file__).with_name("build_root"), CACHE_DIRECTORY / "root"
    subprocess.run([script, CACHE_DIRECTORY, sys.executable], check=True)
    shutil.rmtree(root / "srv")
    for name in ("current", "previous"):
        (root / "srv" / name).mkdir(parents=True)
    for name, command in (
        ("current", ["tar", "--create", "--exclude=__pycache__"]),
        ("previous", ["git", "archive", PREVIOUS_RELEASE_COMMIT]),
    ):
        archive = subprocess.check_output([*command, *_PACKAGED_PATHS], cwd=REPOSITORY_ROOT)
        subprocess.run(["tar", "--extract"], input=archive, cwd=root / "srv" / name, check=True)
    shutil.copy(Path(__file__).with_name("guest.py"), root / "srv")
    samples = make_tone_audio(36, make_call_intervals(2, 17), RATE_HZ)
    soundfile.write(root / "srv/calls.wav", samples, RATE_HZ, "PCM_16")
    # Under software emulation, the bundled detector would be slower than real time.
    with tarfile.open(REPOSITORY_ROOT / "tests/compatibility/samples/0.3.0.tar.xz") as archive:
        archive.extract("./tone.onnx", root / "etc/orca-monitor", filter="data")
    (root / "etc/modules-load.d/loopback.conf").write_text("snd-aloop\n")
    for name, command in _GUEST_SERVICES.items():
        (root / f"etc/systemd/system/{name}.service").write_text(
            f"[Service]\nExecStart={command}\nRestart=always\nRestartSec=2\n"
            "Environment=PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0\n"  # For pip, 0 disables it.
        )
    drop_in = root / "etc/systemd/system/orca-.service.d/emulation.conf"
    drop_in.parent.mkdir(exist_ok=True)
    drop_in.write_text("[Service]\nTimeoutStartSec=600\n")
    subprocess.run(["mkfs.ext4", "-q", "-d", root, path, "4G"], check=True)


class VirtualMachine:
    def __init__(self, directory):
        self._directory, self._stack = directory, ExitStack()
        build_disk_image(directory / "disk.img")

    def power_on(self):
        boot_directory, directory = CACHE_DIRECTORY / "root/boot", self._directory
        services = " ".join(f"systemd.wants={name}.service" for name in _GUEST_SERVICES)
        host_socket, guest_socket = socket.socketpair()
        with host_socket, guest_socket:
            qemu = run_in_background(
                *shlex.split("qemu-system-x86_64 -accel tcg -cpu Nehalem -m 1536"),
                *shlex.split("-nic none -display none -no-reboot"),
                *("-kernel", max(boot_directory.glob("vmlinuz-*"))),
                *("-initrd", max(boot_directory.glob("initrd.img-*"))),
                *("-append", f"root=/dev/vda rw console=ttyS0 {_EMULATION_OPTIONS} {services}"),
                *("-drive", f"file={directory}/disk.img,format=raw,if=virtio"),
                *("-chardev", f"socket,id=agent,fd={guest_socket.fileno()}"),
                *("-chardev", f"file,id=log,path={directory}/station.log,append=on"),
                *("-serial", f"file:{directory}/console.log"),
                *shlex.split("-serial chardev:agent -serial chardev:log"),
                pass_fds=[guest_socket.fileno()],
                stderr=None,
            )
            self._stack.enter_context(qemu)
            host_socket.settimeout(COMMAND_TIMEOUT_S)
            self._agent = self._stack.enter_context(host_socket.makefile("rw"))
        assert json.loads(self._agent.readline()) == [0, "ready"]

    def cut_power(self):
        """Kill QEMU, which discards whatever the guest has not written to its disk."""
        self._stack.close()

    def run_command(self, command, check=True):
        """Return the output of a shell command that runs as root in the guest."""
        print(json.dumps(command), file=self._agent, flush=True)
        exit_code, output = json.loads(self._agent.readline())
        assert not (check and exit_code), f"{command}: exit code {exit_code}\n{output}"
        return output

    def read_log_lines(self):
        return (self._directory / "station.log").read_text(errors="replace").split("\n")[:-1]

    def get_events(self, name):
        """Return the events that the station has logged, in every boot."""
        lines = (line for line in self.read_log_lines() if f'"{name}"' in line)
        # A power cut truncates a line, and the next boot appends to it.
        events = (json.loads(line) for line in lines if line[0] == "{" and line.strip()[-1] == "}")
        return [event for event in events if event["event"] == name]
