"""Noise levels describe the sea, not a faulty recorder."""

from tests.support.records import RecordWriter, invoke_report


def test_minutes_with_a_signal_fault_are_left_out(tmp_path):
    with RecordWriter(tmp_path, "2026-06-01T00:00Z") as writer:
        for start_s, level_dbfs, fault in (0, -40, None), (60, -120, "flat"), (120, -42, None):
            writer.add_effort(start_s, start_s + 60, fault)
            writer.add_band_levels(start_s, level_dbfs)
    assert "median -41 dBFS at 0.5-10 kHz; 90% of minutes from -42 to -40" in (
        invoke_report(tmp_path).stdout
    )
