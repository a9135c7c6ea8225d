"""Make one component of a real process hang on demand, or extend its timeouts."""

import os

# The patched function blocks if the flag file exists.
PATCH_TEMPLATE = """
import os, time
from {module} import {owner} as owner
original = getattr(owner, "{function}")
def call_or_hang(*args, **options):
    if os.path.exists("{flag}"):
        time.sleep(3600)
    return original(*args, **options)
setattr(owner, "{function}", call_or_hang)
"""
TIMEOUTS_PATCH = """
import sys
if "detect" in sys.orig_argv:
    from orca_monitor.notifications import outbox
    from orca_monitor.station.detect import emitter
    emitter.CLASSIFIER_TIMEOUT_S = outbox.SHUTDOWN_TIMEOUT_S = 25
"""
PATCH_TARGETS = {
    "detector": ("orca_monitor.analysis.scoring", "Scorer", "push"),
    "classifier": ("orca_monitor.analysis", "behavior", "compute_behavior_features"),
    "read": ("orca_monitor.simulator", "scene", "simulate_scene"),
}


def inject_hang(directory, component):
    """Return an environment, and the flag file whose existence makes `component` hang."""
    (module, owner, function), flag = PATCH_TARGETS[component], directory / "hang"
    code = PATCH_TEMPLATE.format(module=module, owner=owner, function=function, flag=flag)
    return create_patched_environment(directory, code), flag


def extend_timeouts(directory):
    """Return an environment in which a loaded machine loses no classification or delivery."""
    return create_patched_environment(directory, TIMEOUTS_PATCH)


def create_patched_environment(directory, code):
    (directory / "sitecustomize.py").write_text(code)
    return os.environ | {"PYTHONPATH": str(directory)}
