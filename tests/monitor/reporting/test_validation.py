import numpy as np
import pytest

from orca_monitor.reporting.validation import estimate_precision
from orca_monitor.storage.reports import Stratum
from tests.support.records import RecordWriter, invoke_report


def test_report_weights_each_stratum_by_its_population(tmp_path):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        writer.add_stratum(0.5, 100, ["confirmed", *["rejected"] * 4, "unsure", None])
        writer.add_stratum(0.9, 900, ["confirmed"] * 5)

    rows = [line.split() for line in invoke_report(tmp_path).stdout.splitlines() if " to " in line]

    assert rows[1][:6] == ["0.50", "1000", "10", "1", "1", "92.0%"]
    assert rows[2] == ["0.90", "900", "5", "0", "0", "100.0%", "56.7%", "to", "100.0%"]


def test_single_stratum_gives_the_wilson_interval():
    (estimate,) = estimate_precision([Stratum(0.5, 10**9, 80, 20, 0, 0)])
    assert (estimate.lower, estimate.upper) == pytest.approx((0.7112, 0.8666), abs=1e-4)


def test_complete_review_has_no_sampling_error():
    (estimate,) = estimate_precision([Stratum(0.5, 10, 7, 3, 0, 0)])
    assert estimate.lower == estimate.precision == estimate.upper == 0.7


def test_unreviewed_stratum_gives_only_bounds():
    pooled, top = estimate_precision([Stratum(0.5, 30, 0, 0, 1, 9), Stratum(0.9, 10, 10, 0, 0, 0)])
    assert (pooled.precision, pooled.lower, pooled.upper) == (None, 0.25, 1)
    assert top.precision == 1


@pytest.mark.parametrize(
    "orca_counts", [(600, 700, 950), (30, 500, 999), (2_950, 990, 1_000), (1_500, 0, 0)]
)
def test_estimate_is_unbiased_and_its_interval_covers_the_truth(orca_counts):
    rng, population_counts, sample_size = np.random.default_rng(0), (3_000, 1_000, 1_000), 20
    true_precision = sum(orca_counts) / sum(population_counts)

    def draw_stratum(min_score, population_count, orca_count):
        count = int(rng.hypergeometric(orca_count, population_count - orca_count, sample_size))
        return Stratum(min_score, population_count, count, sample_size - count, 0, 0)

    strata = list(zip((0.5, 0.7, 0.9), population_counts, orca_counts, strict=True))
    estimates = [estimate_precision([draw_stratum(*row) for row in strata])[0] for _ in range(500)]

    assert np.mean([e.precision for e in estimates]) == pytest.approx(true_precision, abs=0.01)
    assert np.mean([e.lower <= true_precision <= e.upper for e in estimates]) >= 0.93
