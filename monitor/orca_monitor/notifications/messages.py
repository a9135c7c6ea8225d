"""Format an encounter event as a notification."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from urllib.parse import urlencode

from orca_monitor.output.activity import format_activity
from orca_monitor.output.events import EncounterRecord
from orca_monitor.output.formats import (
    format_bearing,
    format_behavior_budget,
    format_call_type_counts,
    format_population,
)
from orca_monitor.text import format_count, format_duration

TEST_PREFIX = "[TEST, simulated sound] "
RECORDING_PREFIX = "[Recording] "
CONFIRMED, UNCONFIRMED = "encounter_confirmed", "encounter_unconfirmed"
RETRACTED, REINSTATED = "encounter_retracted", "encounter_reinstated"
_TITLES = {
    "encounter_started": "Orcas heard at {}",
    "encounter_updated": "Orcas still heard at {}",
    "encounter_ended": "Encounter ended at {}",
    CONFIRMED: "Orcas confirmed at {}",
    RETRACTED: "Encounter retracted at {}",
    UNCONFIRMED: "Confirmation withdrawn at {}",
    REINSTATED: "Orcas heard at {}",
}
_REVIEW_TEXTS = {
    CONFIRMED: "A person has confirmed this encounter.",
    RETRACTED: "After review, too little orca sound remains. Disregard this encounter.",
    UNCONFIRMED: "This encounter is no longer confirmed by a person.",
    REINSTATED: "This encounter was retracted, and now has enough orca sound again.",
}
_END_REASON_TEXTS = {
    "quiet": "The calling has stopped.",
    "not_listening": "The station stopped listening, so the whales may still be there.",
    "source_ended": "The recording has ended.",
}


class EncounterPayload(EncounterRecord):
    """The structured form of a notification: the logged event, with two more fields."""

    recording: bool
    console_url: str | None


@dataclass(frozen=True, slots=True)
class Notification:
    """`id` is the idempotency key: it is the same in every retry, also after a crash."""

    id: str
    title: str
    body: str
    event: EncounterPayload | None = None


def create_notification(
    encounter: EncounterRecord,
    is_recording: bool,
    zone: tzinfo | None = None,
    public_url: str | None = None,
) -> Notification:
    """Return the notification, with times in its body since delivery may be hours late."""
    notification_id = f"{encounter['id']}/{encounter['number']}"
    if encounter["event"] in _REVIEW_TEXTS:  # These are numbered separately.
        notification_id += f"-{encounter['event'].removeprefix('encounter_')}"
    lines = _format_summary(encounter, zone)
    console_url = None
    if public_url:
        query = urlencode({"source": encounter["source"], "encounter": encounter["id"]})
        console_url = f"{public_url}/#history?{query}"
        lines.append(console_url)
    lines.append(f"Notice {notification_id}")
    prefix = TEST_PREFIX if encounter["simulated"] else RECORDING_PREFIX * is_recording
    title = prefix + _TITLES[encounter["event"]].format(encounter["source"])
    event: EncounterPayload = {**encounter, "recording": is_recording, "console_url": console_url}
    return Notification(notification_id, title, "\n".join(lines), event)


def _format_summary(encounter: EncounterRecord, zone: tzinfo | None) -> list[str]:
    start, end = (
        f"{datetime.fromisoformat(iso_time).astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
        for iso_time in (encounter["start_time"], encounter["end_time"])
    )
    lines = [
        f"First heard {start}, last heard {end}.",
        f"{format_count(encounter['segments'], 'segment')}, "
        f"{format_duration(encounter['sound_s'])} of sound, "
        f"highest score {encounter['score']:.2f}.",
    ]
    if encounter["behavior"] and encounter["behavior"]["shares"]:
        lines.append(f"Behavior: {format_behavior_budget(encounter['behavior'])}.")
    if population := format_population(encounter["population"]):
        lines.append(f"Population: {population}, by their call types.")
    elif encounter["call_types"]:
        lines.append("Population: unknown.")
    if call_types := format_call_type_counts(encounter["call_types"]):
        lines.append(f"Call types: {call_types}.")
    if activity := format_activity(encounter["activity"]):
        lines.append(f"Measured: {activity}.")
    if bearing := format_bearing(encounter["bearing"]):
        lines.append(f"Latest {bearing}.")
    if position := encounter["position"]:
        coordinates = f"{position['latitude']:.5f}, {position['longitude']:.5f}"
        if "course_deg" in position:
            coordinates += f", course {round(position['course_deg']) % 360:03}°"
        lines.append(f"Position {coordinates} (fix {format_duration(position['age_s'])} old).")
    if review_text := _REVIEW_TEXTS.get(encounter["event"]):
        lines.insert(0, review_text)
    elif encounter["end_reason"]:
        lines.append(_END_REASON_TEXTS[encounter["end_reason"]])
    return lines
