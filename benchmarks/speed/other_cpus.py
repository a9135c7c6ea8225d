"""Score the same simulated calls on emulated CPUs, and compare with the host CPU.

    python -m benchmarks.speed.other_cpus [--keep DIRECTORY] [MODEL...]

Needs Debian on x86-64, with `qemu-user` and `micromamba`. For Arm, the C library comes from Debian,
Python from conda-forge, and the installed libraries' wheels from PyPI. The whole path is emulated:
resampler, FFT and network.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from orca_monitor.inference.model import BUNDLED_CALL_TYPE_MODEL, BUNDLED_DETECTOR, load_model
from orca_monitor.simulator.scene import simulate_scenes

ROOT = Path(__file__).parents[2]
SECONDS, RATE_HZ = 20, 48_000
X86 = {"Haswell": "x86, AVX2 without VNNI", "Nehalem": "x86, SSE4.2 only"}
ARM = {
    "cortex-a72": ("Arm, as in a Raspberry Pi 4", "0xd08"),
    "cortex-a76": ("Arm with dot product, as in a Pi 5", "0xd0b"),
}
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
WHEELS = "numpy", "onnxruntime", "pydantic", "soxr"
MAX_MEAN_DIFFERENCE, MAX_DIFFERENCE = 0.005, 0.1
SCORING_SCRIPT = """
import sys, pathlib, numpy as np
from orca_monitor.dsp.features import compute_clip_features
from orca_monitor.dsp.resampling import resample_audio
from orca_monitor.inference.model import load_model
model, audio = load_model(pathlib.Path(sys.argv[1])), np.load(sys.argv[2])
front_end = model.card.front_end
samples = resample_audio(audio, int(sys.argv[3]), front_end.rate_hz)
features = compute_clip_features(front_end, samples)
clips = features[: len(features) // 128 * 128].reshape(-1, 128, front_end.bands)
batch = features[None] if model.card.grid else clips
np.save(sys.argv[4], model.compute_probabilities(batch))
"""


def unpack_arm_system(directory):
    """Unpack Python and the libraries for Arm into `directory`, without installing anything."""
    if (directory / "site").exists():
        return
    (directory / "lists/partial").mkdir(parents=True, exist_ok=True)
    apt = ["apt-get", "-qq", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"]
    apt += [f"-oDir::State::Lists={directory}/lists", f"-oDir::Cache={directory}/lists"]
    subprocess.run([*apt, "update"], check=True)
    subprocess.run([*apt, "download", "libc6"], cwd=directory, check=True)
    for package in directory.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, directory], check=True)
    conda = ["micromamba", "create", "--quiet", "--yes", "--platform=linux-aarch64"]
    conda += ["--override-channels", "--channel=conda-forge", f"--prefix={directory}/python"]
    subprocess.run([*conda, f"python={PYTHON}"], check=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    pip += [f"--python-version={PYTHON}", f"--target={directory}/site"]
    pip += [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in range(17, 37)]
    subprocess.run([*pip, *(f"{name}=={version(name)}" for name in WHEELS)], check=True)


def create_emulation_root(system, cpu, part):
    """Return a root whose /proc/cpuinfo describes `cpu`; the host's crashes onnxruntime."""
    root = system / cpu
    if not root.exists():
        (root / "proc").mkdir(parents=True)
        for name in ("lib", "usr"):
            (root / name).symlink_to(system / name)
    core = "CPU implementer : 0x41\nCPU architecture: 8\nCPU variant : 0x0\nCPU revision : 1"
    cores = (
        f"processor : {index}\n{core}\nCPU part : {part}\n\n" for index in range(os.cpu_count())
    )
    (root / "proc/cpuinfo").write_text("".join(cores))
    return root


def compute_probabilities(python, libraries, model, directory):
    paths = os.pathsep.join(map(str, [ROOT / "monitor", *libraries]))
    arguments = [model, directory / "audio.npy", str(RATE_HZ), directory / "scores.npy"]
    # Nothing else is inherited: a setting such as OPENBLAS_CORETYPE would describe this CPU.
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [*python, "-c", SCORING_SCRIPT, *arguments], env=environment, capture_output=True
    )
    if result.returncode:
        sys.exit(result.stderr.decode())
    return np.load(directory / "scores.npy")


def compare_cpus(models, directory):
    """Print a table, and return whether every CPU is within the limits."""
    unpack_arm_system(arm := directory / "arm64")
    scenes = simulate_scenes(0, RATE_HZ)
    audio = np.concatenate([next(scenes).samples[:, 0] for _ in range(3)])
    np.save(directory / "audio.npy", audio[: SECONDS * RATE_HZ])
    cpus = {name: (["qemu-x86_64", "-cpu", cpu, sys.executable], []) for cpu, name in X86.items()}
    for cpu, (name, part) in ARM.items():
        root = create_emulation_root(arm, cpu, part)
        python = ["qemu-aarch64", "-L", root, "-cpu", cpu, arm / "python/bin/python3"]
        cpus[name] = python, [arm / "site"]
    print("| Model | CPU | Mean difference | Maximum | Decisions changed |\n|---|---|---|---|---|")
    is_within_limits = True
    for path in models:
        card, native = (
            load_model(path).card,
            compute_probabilities([sys.executable], [], path, directory),
        )
        for name, (python, libraries) in cpus.items():
            emulated = compute_probabilities(python, libraries, path, directory)
            differences = np.abs(emulated - native).max(axis=-1)
            changed = np.count_nonzero(
                compute_decisions(card, emulated) != compute_decisions(card, native)
            )
            mean, maximum = differences.mean(), differences.max()
            cells = f"{mean:.5f} | {maximum:.4f} | {changed} of {differences.size}"
            print(f"| {path.stem} | {name} | {cells} |", flush=True)
            is_within_limits &= mean <= MAX_MEAN_DIFFERENCE and maximum <= MAX_DIFFERENCE
    return is_within_limits


def compute_decisions(card, probabilities):
    if card.grid:
        return probabilities[..., card.classes.index("orca")] >= card.grid.threshold
    return probabilities.argmax(axis=-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="Default: the bundled int8 models.")
    parser.add_argument("--keep", type=Path, help="Cache the downloads in this directory.")
    options = parser.parse_args()
    models = options.models or [BUNDLED_DETECTOR, BUNDLED_CALL_TYPE_MODEL]
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if compare_cpus(models, (options.keep or Path(scratch)).absolute()) else 1)


if __name__ == "__main__":
    main()
