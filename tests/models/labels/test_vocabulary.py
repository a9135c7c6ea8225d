from pathlib import Path

import pytest

from orca_models.labels.annotations import Annotation
from orca_models.labels.vocabulary import Vocabulary
from orca_monitor.errors import OrcaError, UsageError

BUILT_IN_LABELS = {
    "orca": "Orca|Killer whales|KW|S01|N04|T07|s2iii|SRKW S01|faint call|call 3|orca, boat|"
    "calls and clicks|orca + humpback|Orcinus orca",
    "background": "noise|Ship|boat|no orca|not-orca|AB|boat noise",
    "humpback": "Humpbacks|humpback call|HW|humpback song",
    "dolphin": "dolphin|dolphin whistle|dolphin clicks|beluga|Pilot whales|false killer whale",
    "bird": "bird|Gulls",
    "other": "other|other_animal|sea lion",
    "ignore": "KW?|S01?|?|possible orca|clicks|orca clicks|UndBio|unknown",
}


@pytest.mark.parametrize("label_class", BUILT_IN_LABELS)
def test_built_in_labels_map_to_their_classes(label_class):
    raw_labels = BUILT_IN_LABELS[label_class].split("|")
    assert {
        raw_label: Vocabulary().find_class(raw_label) for raw_label in raw_labels
    } == dict.fromkeys(raw_labels, label_class)


@pytest.mark.parametrize(
    "raw_label",
    ["squeak", "not S01", "no whales", "boat whistle", "1", "song", "orka"],
)
def test_unknown_label_is_an_error(raw_label):
    with pytest.raises(OrcaError, match=f'here: .* --label "{raw_label}=CLASS"'):
        Vocabulary().require_class(raw_label, "here")


@pytest.mark.parametrize(
    ("label", "species", "expected"),
    [
        ("other", "Humpback whale", ("humpback", "other")),
        ("other", "Indo-Pacific humpback dolphin", ("dolphin", "other")),
        ("other", "dolphinfish", ("other", "other")),
        ("other", "Pseudorca crassidens", ("dolphin", "false_killer_whale")),
        ("dolphin", "long-finned pilot whale", ("dolphin", "pilot_whale")),
        ("orca", "humpback", ("orca", "orca")),
        ("boat", "dolphin", ("background", "boat")),
        ("mapped", "dolphin", ("other", "mapped")),
    ],
)
def test_species_refines_only_a_generic_label(label, species, expected):
    vocabulary = Vocabulary(["mapped=other"])
    annotation = Annotation(Path("a.wav"), vocabulary.require_class(label, ""), label, "a")
    refined = annotation.with_species(species, vocabulary)
    assert (refined.label_class, refined.label_name) == expected


def test_mappings_override_built_in_labels():
    vocabulary = Vocabulary(["Clicks=orca", "T01 = background", "1=orca_call", "*=other"])
    classes = [
        vocabulary.require_class(raw_label, "")
        for raw_label in ("clicks", "t01", "1", "squeak", "S01")
    ]
    assert classes == ["orca", "background", "orca_call", "other", "orca"]


@pytest.mark.parametrize("mapping", ["N04", "N04=whale"])
def test_invalid_mapping_error_lists_the_classes(mapping):
    with pytest.raises(UsageError, match="WORD=MEANING, with one of orca, "):
        Vocabulary([mapping])


@pytest.mark.parametrize("raw_label", ["orca_negative", "KW negative", "humpback positive"])
def test_qualified_polarity_word_is_not_orca(raw_label):
    assert Vocabulary().find_class(raw_label) is None


@pytest.mark.parametrize("raw_label", ["KW=0", "orca: 0", "0 calls"])
def test_zero_count_is_not_orca(raw_label):
    assert Vocabulary().find_class(raw_label) is None
    assert Vocabulary([f"{raw_label}=background"]).find_class(raw_label) == "background"
    assert Vocabulary().find_class(raw_label.replace("0", "10")) == "orca"


def test_numeric_labels_keep_their_sign_and_drop_zero_decimals():
    vocabulary = Vocabulary(["1=orca", "-1=background"])
    classes = [vocabulary.require_class(raw_label, "") for raw_label in ("1", "-1", "1.0", "-1,00")]
    assert classes == ["orca", "background"] * 2


def test_conflicting_mappings_of_one_normalized_label_are_rejected():
    with pytest.raises(UsageError, match=r'"KW-=background": conflicts with "KW\+"'):
        Vocabulary(["KW+=orca", "KW-=background"])
