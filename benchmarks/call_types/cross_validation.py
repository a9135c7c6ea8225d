"""Cross-validate call types on the train split, with whole days held out or at random.

    python -m benchmarks.call_types.cross_validation AUDIO --start BASE_MODEL --steps 1000
    python -m benchmarks.call_types.cross_validation AUDIO --recipe paper --split-by call

AUDIO holds the files of configs/corpus.csv. Each of five folds is trained and exported to --runs,
unless an earlier run did so, and is then measured on its held-out files.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import normalize

import orca_monitor
from orca_export.export import export_model
from orca_models.call_types import paper
from orca_models.call_types.catalog import build_catalog, normalize_population
from orca_models.call_types.experiment import Experiment, ExperimentConfig
from orca_models.call_types.extraction import extract_examples
from orca_models.call_types.metrics import Metrics, create_prediction
from orca_models.data.clips import TRAINING_RATE_HZ
from orca_models.data.splits import assign_connected_groups, split_excerpts_by_fraction
from orca_models.labels.reader import read_labels
from orca_monitor.analysis.call_types import compute_call_features
from orca_monitor.analysis.events import UNKNOWN
from orca_monitor.inference.model import load_model, softmax

MANIFEST = Path(__file__).parents[2] / "configs" / "corpus.csv"
TYPES = "N01,N02,N03,N04,N05,N07,N09,N12,N47,S01,S02,S04,S10,S18,S19,S36,S44"
FOLD_COUNT, NEIGHBOR_COUNT = 5, 5
THRESHOLDS = 0.4, 0.45, 0.5, 0.55, 0.6


def assign_random_groups(excerpts):
    """Give each excerpt a group of its own, so that folds divide the calls of one recording."""
    order = np.random.default_rng(0).permutation(len(excerpts))
    return [replace(e, group=str(i)) for e, i in zip(excerpts, order, strict=True)]


def assign_folds(excerpts, types):
    groups = assign_connected_groups(excerpts)
    names = np.array([excerpt.call_type for excerpt in excerpts])
    typed = np.flatnonzero(np.isin(names, types))
    folds = np.random.default_rng(0).integers(FOLD_COUNT, size=groups.max() + 1)
    splits = StratifiedGroupKFold(FOLD_COUNT).split(typed, names[typed], groups[typed])
    for fold, (_, test_indices) in enumerate(splits):
        folds[groups[typed[test_indices]]] = fold
    return dict(zip(excerpts, folds[groups], strict=True))


def train_fold(experiment, held_out, path):
    excerpts = [example.excerpt for example in experiment.examples]
    validation = []
    if experiment.config.recipe == "paper":  # Early stopping must not use the test fold.
        remaining = [excerpt for i, excerpt in enumerate(excerpts) if i not in held_out]
        selected = set(split_excerpts_by_fraction(remaining, 0.15, 0, lambda e: e.call_type)[1])
        validation = [i for i, excerpt in enumerate(excerpts) if excerpt in selected]
    checkpoint = experiment.train_model({*held_out, *validation}, validation)
    checkpoint.network.cpu()
    path.write_bytes(export_model(checkpoint, int8=True).model_bytes)


def get_subset_name(excerpt, types):
    population = normalize_population(excerpt.population)
    if not excerpt.label.is_orca:
        return "background" if excerpt.label == "background" else "other sounds"
    if excerpt.call_type in types:
        return population
    return "other resident types" if population.endswith("resident") else "other populations"


def measure_fold(path, examples, held_out, results):
    """Add the held-out examples' predictions, search precision and scan results, by subset."""
    model = load_model(path)
    card, outputs = model.card, {}
    for index, example in enumerate(examples):
        if index in held_out or example.excerpt.call_type:
            samples, interval = example.read_with_context()
            features = compute_call_features(card, samples, TRAINING_RATE_HZ, interval)
            outputs[index] = model.compute_outputs(np.nan_to_num(features)[None])
    typed = [index for index in outputs if examples[index].excerpt.call_type]
    embeddings = normalize([outputs[index][1][0] for index in typed])
    types, groups = np.array(
        [(examples[index].excerpt.call_type, examples[index].excerpt.group) for index in typed]
    ).T
    for index in held_out:
        excerpt, (logits, embedding) = examples[index].excerpt, outputs[index]
        subset = results[get_subset_name(excerpt, card.classes)]
        subset["predictions"].append(create_prediction(card, excerpt.call_type, softmax(logits[0])))
        if excerpt.call_type:
            similarities = np.where(groups == excerpt.group, -np.inf, embeddings @ embedding[0])
            neighbor_types = types[np.argsort(-similarities)[:NEIGHBOR_COUNT]]
            subset["search"].append(np.mean(neighbor_types == excerpt.call_type))
    for excerpt in {examples[index].excerpt for index in held_out}:
        if excerpt.label.is_orca:
            segments = orca_monitor.scan(excerpt.path, call_type_model=path)
            calls = [
                (call["score"], call["label"] == excerpt.call_type, call["label"] != UNKNOWN)
                for segment in segments
                for call in segment["calls"]
            ]
            # A typed clip counts once, by its most confident call, even if nothing is detected.
            calls = [max(calls, default=(0, False, False))] if excerpt.call_type else calls
            results[get_subset_name(excerpt, card.classes)]["scan"] += calls


def print_subset(name, subset):
    print(name, *Metrics.from_predictions(subset["predictions"]).format_lines(), sep="\n  ")
    if subset["search"]:
        print(f"  Search: precision {np.mean(subset['search']):.1%} in the top {NEIGHBOR_COUNT}")
    for threshold in THRESHOLDS if subset["scan"] else ():
        typed = [
            is_correct
            for score, is_correct, has_type in subset["scan"]
            if has_type and score >= threshold
        ]
        print(
            f"  Through scan at {threshold}: {len(typed)} of {len(subset['scan'])} given a type, "
            f"{sum(typed)} correctly"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audio", type=Path)
    parser.add_argument("--recipe", default="station", choices=["station", "paper"])
    parser.add_argument("--split-by", default="day", choices=["day", "call"])
    parser.add_argument("--types", default=TYPES)
    parser.add_argument("--start", help="as for orca-train call-types")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--paper-width", type=int, default=paper.SHAPE.width)
    parser.add_argument("--folds", default="01234", help="folds to run")
    parser.add_argument("--runs", type=Path, default=Path("runs/call_type_folds"))
    args = parser.parse_args()
    # The effect of an Adam step on a layer's output is proportional to the layer's width.
    paper.LEARNING_RATE *= paper.SHAPE.width / args.paper_width
    paper.SHAPE = paper.SHAPE.model_copy(update={"width": args.paper_width})
    warnings.filterwarnings("ignore", ".*no start time")
    args.runs.mkdir(parents=True, exist_ok=True)
    excerpts = read_labels([MANIFEST], audio=args.audio, split="train", is_catalog=True)
    if args.split_by == "call":
        excerpts = assign_random_groups(excerpts)
    catalog = build_catalog(excerpts, [args.types], 0)
    # Use every excerpt, because an unused one may still connect two recordings.
    folds = assign_folds(excerpts, catalog.types)
    config = ExperimentConfig(args.recipe, 0, args.steps, args.start, min(THRESHOLDS))
    results = defaultdict(lambda: defaultdict(list))
    with TemporaryDirectory() as directory:
        examples = extract_examples(catalog.excerpts, Path(directory), print)
        experiment = Experiment(examples, catalog.types, config, Path(directory))
        for fold in map(int, args.folds):
            held_out = {i for i, example in enumerate(examples) if folds[example.excerpt] == fold}
            path = args.runs / f"{args.recipe}-by-{args.split_by}-{fold}.onnx"
            if not path.exists():
                train_fold(experiment, held_out, path)
            measure_fold(path, examples, held_out, results)
    for name, subset in sorted(results.items()):
        print_subset(name, subset)


if __name__ == "__main__":
    main()
