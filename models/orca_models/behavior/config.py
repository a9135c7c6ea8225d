"""The recipes of behavior training."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from orca_monitor.dsp.spectrogram import FrontEnd

MIN_EPOCHS_FOR_HEAVY_AUGMENTATION = 20
"""A shorter run does not overfit, so heavy augmentation only lowers its accuracy."""

IMAGENET = "imagenet"
RANDOM = "random"
FULL_WIDTH = 64


@dataclass(frozen=True, slots=True)
class Recipe:
    """Hyperparameters. `PAPER_RECIPE` follows Sandholm, and `DEFAULT_RECIPE` was tuned."""

    name: str
    front_end: FrontEnd
    pad_segments: bool
    input_scale: float
    weight_label_sets: bool
    use_label_propagation: bool
    use_augmentation: bool
    schedule: Literal["steps", "one_cycle"]
    learning_rate: float
    epochs: int
    repeats: int
    folds: int = 3
    batch_size: int = 10
    min_steps: int = 0
    width: int = FULL_WIDTH
    initial_weights: str = IMAGENET

    @property
    def summary(self) -> str:
        start = Path(self.initial_weights).name
        return (
            f"{self.name} recipe, width {self.width}, {self.front_end.bands} bands, {start} start, "
            f"{self.epochs} epochs at {self.learning_rate:g}"
        )

    def with_width(self, width: int) -> Recipe:
        """Set the width. A narrow network trains faster from random initial weights."""
        if width == FULL_WIDTH:
            return self
        return replace(self, width=width, initial_weights=RANDOM, learning_rate=3e-3, epochs=50)

    def with_segment_count(self, segment_count: int) -> Recipe:
        """Raise `epochs` so that training on 80% of the segments takes at least `min_steps`."""
        min_epochs = round(self.min_steps * self.batch_size / (0.8 * segment_count))
        return replace(self, epochs=max(self.epochs, min_epochs))

    def with_bands(self, bands: int) -> Recipe:
        return replace(self, front_end=self.front_end.model_copy(update={"bands": bands}))


PAPER_RECIPE = Recipe(
    name="paper",
    front_end=FrontEnd(
        rate_hz=21_900,
        fft_size=1_024,
        hop=512,
        low_hz=0,
        high_hz=10_950,
        bands=128,
        spacing="mel",
        reference="peak",
        min_db=-80,
        max_db=0,
    ),
    pad_segments=True,
    input_scale=255,
    weight_label_sets=False,
    use_label_propagation=False,
    use_augmentation=False,
    schedule="steps",
    learning_rate=2e-4,
    epochs=30,
    repeats=20,
)

DEFAULT_RECIPE = Recipe(
    name="default",
    front_end=PAPER_RECIPE.front_end.model_copy(
        update={"low_hz": 400.0, "high_hz": 10_000.0, "bands": 64, "min_db": -60.0}
    ),
    pad_segments=False,
    input_scale=1,
    weight_label_sets=True,
    use_label_propagation=True,
    use_augmentation=True,
    schedule="one_cycle",
    learning_rate=2e-4,
    epochs=10,
    repeats=3,
    min_steps=300,
)

RECIPES = {recipe.name: recipe for recipe in (DEFAULT_RECIPE, PAPER_RECIPE)}
