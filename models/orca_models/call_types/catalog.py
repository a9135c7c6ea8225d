"""Select the call types to classify, and the excerpts that train the `unknown` class."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from orca_models.labels.annotations import Excerpt
from orca_models.labels.vocabulary import normalize_call_type
from orca_monitor.errors import OrcaError, UsageError

MIN_CALLS_PER_TYPE, MAX_EXCERPTS_PER_LABEL, MAX_TYPE_COUNT = 3, 1_000, 200
_POPULATION_ALIASES = {
    "srkw": "southernresident",
    "nrkw": "northernresident",
    "tkw": "bigg",
    "transient": "bigg",
}


@dataclass(frozen=True, slots=True)
class Catalog:
    types: tuple[str, ...]
    excerpts: tuple[Excerpt, ...]
    unused_count: int

    def get_class(self, excerpt: Excerpt) -> str:
        """Return the excerpt's call type if it is in `types`, and otherwise ""."""
        return excerpt.call_type if excerpt.call_type in self.types else ""

    @property
    def class_count_summary(self) -> str:
        counts = Counter(map(self.get_class, self.excerpts))
        type_counts = ", ".join(f"{name} ({counts[name]})" for name in self.types)
        return f"{type_counts}, and {counts['']} other calls and sounds as unknown"

    @property
    def summary(self) -> str:
        skipped_text = (
            f"; skipped {self.unused_count} untyped or over {MAX_EXCERPTS_PER_LABEL} per type"
        )
        return f"Training on {self.class_count_summary}{skipped_text if self.unused_count else ''}"


def build_catalog(excerpts: Sequence[Excerpt], requested: Sequence[str], seed: int) -> Catalog:
    """Skip untyped calls, unless no selected type belongs to their population."""
    types = _select_types(Counter(e.call_type for e in excerpts if e.call_type), requested)
    populations = {normalize_population(e.population) for e in excerpts if e.call_type in types}
    groups: dict[str, list[int]] = defaultdict(list)
    for index, excerpt in enumerate(excerpts):
        population = normalize_population(excerpt.population)
        is_other_population = any(populations) and population not in populations | {""}
        if excerpt.call_type or is_other_population or not excerpt.label.is_orca:
            groups[excerpt.call_type or excerpt.label].append(index)
    rng = np.random.default_rng(seed)
    samples = (rng.permutation(group)[:MAX_EXCERPTS_PER_LABEL] for group in groups.values())
    selected = tuple(excerpts[int(index)] for index in sorted(chain.from_iterable(samples)))
    return Catalog(types, selected, len(excerpts) - len(selected))


def normalize_population(population: str) -> str:
    """Return a key that is equal for names of one population, such as "SRKW" and its full name."""
    name = re.sub(r"[^a-z0-9]|killer|whales?|orcas?", "", population.casefold()).removesuffix("s")
    return _POPULATION_ALIASES.get(name, name)


def _select_types(counts: Counter[str], requested: Sequence[str]) -> tuple[str, ...]:
    types_by_key = {normalize_call_type(name): name for name in counts}
    available = ", ".join(f"{name} ({count})" for name, count in counts.most_common(40)) or "none"
    types = set()
    for text in requested:
        names = [text] if normalize_call_type(text) in types_by_key else text.split(",")
        for name in filter(None, map(str.strip, names)):
            if (key := normalize_call_type(name)) not in types_by_key:
                raise UsageError(f'--types: no call has type "{name}"; available: {available}')
            types.add(types_by_key[key])
    if requested and len(types) < 2:
        raise UsageError(f"--types: expected at least 2, got {len(types)}; available: {available}")
    types = types or {name for name, count in counts.items() if count >= MIN_CALLS_PER_TYPE}
    if len(types) < 2:
        raise OrcaError(
            f"training needs two call types with {MIN_CALLS_PER_TYPE} calls each, found "
            f"{available}; use one directory per type, or a call_type column in the manifest"
        )
    if len(types) > MAX_TYPE_COUNT:
        raise UsageError(
            f"found {len(types)} call types, expected at most {MAX_TYPE_COUNT}; select with --types"
        )
    return tuple(sorted(types))
