"""Measure the precision of the top 5 from other days, through `scan` and `search`.

    python benchmarks/search/precision.py CORPUS [--call-type-model FILE] [--group NAME...]

Every Northern Resident call clip of the `train` split is scanned into one store. A query is a clip
whose type occurs at least 5 times on other days, and a result is correct if its clip has that type.
The bundled model was trained on these clips: for an unbiased figure, pass a model that was trained
without some days, and name those as `--group`.
"""

import argparse
import csv
import io
import json
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from orca_monitor.cli.app import app

TOP_COUNT = 5
PAPER_TYPES = "N01", "N02", "N03", "N04", "N05", "N07", "N09", "N12", "N47"


def run_command(*args):
    """Run `orca-monitor` in this process, to import only once, and return its JSON lines."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output, redirect_stderr(io.StringIO()):
        app([*map(str, args), "--format", "jsonl"], standalone_mode=False)
        output.seek(0)
        return [json.loads(line) for line in output]


def read_clips(corpus):
    with (corpus / "manifest.csv").open() as file:
        return {
            str((corpus / row["file"]).absolute()): row
            for row in csv.DictReader(file)
            if row["split"] == "train"
            and row["label"] == "orca_call"
            and row["population"] == "Northern Resident"
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--call-type-model", type=Path)
    parser.add_argument("--group", nargs="+", help="Query only the clips of these days.")
    args = parser.parse_args()
    model_options = ["--call-type-model", args.call_type_model] if args.call_type_model else []
    clips = read_clips(args.corpus)
    with TemporaryDirectory() as directory:
        options = "--data-dir", directory, *model_options
        segments = run_command("scan", *clips, "--source", "orchive", *options)
        ids = {segment["file"]: segment["id"] for segment in segments}
        precisions = defaultdict(lambda: defaultdict(list))
        for path, clip in clips.items():
            call_type, group = clip["call_type"], clip["group"]
            others = [clips[other] for other in ids if clips[other]["group"] != group]
            is_answerable = sum(other["call_type"] == call_type for other in others) >= TOP_COUNT
            if call_type not in PAPER_TYPES or not is_answerable:
                continue
            if args.group and group not in args.group:
                continue
            for kind, query in {"file": path, "segment id": ids.get(path)}.items():
                if query:
                    results = run_command("search", query, "--limit", 200, *options)
                    rows = [clips[result["file"]] for result in results]
                    types = [row["call_type"] for row in rows if row["group"] != group][:TOP_COUNT]
                    precisions[kind][call_type].append(types.count(call_type) / TOP_COUNT)
    print(f"{len(ids)} of {len(clips)} clips have a stored orca segment")
    for kind, by_type in precisions.items():
        values = [value for type_values in by_type.values() for value in type_values]
        details = ", ".join(f"{name} {mean(by_type[name]):.0%}" for name in sorted(by_type))
        print(f"by {kind}: precision {mean(values):.1%} of {len(values)} queries ({details})")


if __name__ == "__main__":
    main()
