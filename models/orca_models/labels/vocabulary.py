"""Map raw labels to label classes and call types. An unknown label raises `OrcaError`."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum

from orca_models.labels.parsing import normalize_name
from orca_monitor.errors import OrcaError, UsageError

UNLABELED = "unlabelled"
"""The name of an empty label, as spelled in --label and in evaluation results."""


class LabelClass(StrEnum):
    ORCA = "orca"
    """Resolved by duration to `ORCA_CALL` or `ORCA_RECORDING`."""
    ORCA_CALL = "orca_call"
    ORCA_RECORDING = "orca_recording"
    BACKGROUND = "background"
    HUMPBACK = "humpback"
    DOLPHIN = "dolphin"
    BIRD = "bird"
    OTHER = "other"
    IGNORE = "ignore"
    """Neither a positive nor a negative example."""

    @property
    def may_be_orca(self) -> bool:
        return self.is_orca or self is LabelClass.IGNORE

    @property
    def is_orca(self) -> bool:
        return self in (LabelClass.ORCA, LabelClass.ORCA_CALL, LabelClass.ORCA_RECORDING)


_SYNONYMS = {
    LabelClass.ORCA: "orca killer_whale killerwhale kw srkw nrkw tkw okw biggs orcinus_orca "
    "target positive",
    LabelClass.BACKGROUND: "noise ambient negative no_orca not_orca non_orca no_call nocall "
    "silence ab abiotic boat ship vessel engine rain wind wave hum sonar shrimp",
    LabelClass.HUMPBACK: "humpback_whale hw megaptera_novaeangliae",
    LabelClass.DOLPHIN: "delphinid beluga pilot_whale false_killer_whale",
    LabelClass.BIRD: "seabird gull",
    LabelClass.OTHER: "other_animal everyday porpoise sperm_whale gray_whale "
    "seal sea_lion fish speech voice music dog",
    LabelClass.IGNORE: "skip unknown undbio unidentified",
}
BLACKFISH_PATTERNS = {
    "pilot_whale": "pilot_whale|globicephala",
    "false_killer_whale": "false_killer|pseudorca",
}
"""Dolphins that are acoustically similar to orcas, which evaluation reports separately."""
_SPECIES_PATTERNS = {  # In order of precedence: a humpback dolphin is a dolphin.
    LabelClass.DOLPHIN: "dolphin|delphinid|delphinus|tursiops|stenella|lagenorhynchus|beluga|"
    + "|".join(BLACKFISH_PATTERNS.values()),
    LabelClass.HUMPBACK: "humpback|megaptera",
    LabelClass.BIRD: "bird|seabird|gull",
}
_CLASS_BY_WORD = {label_class.value: label_class for label_class in LabelClass} | {
    word: label_class for label_class, words in _SYNONYMS.items() for word in words.split()
}
_UNCERTAINTY_WORDS = {
    "maybe",
    "possible",
    "possibly",
    "probable",
    "probably",
    "uncertain",
    "unsure",
}
_CALL_WORDS = {"call", "whistle", "song", "vocalization", "vocalisation"}
_POLARITY_WORDS = {"positive", "negative", "target"}
_CLICK_WORDS = {"click", "buzz", "buzzes", "echolocation"}
_STOP_WORDS = {"and", "with", "faint", "loud", "distant", "pulsed"}
_KNOWN_WORDS = _CLASS_BY_WORD.keys() | _UNCERTAINTY_WORDS | _CALL_WORDS | _CLICK_WORDS | _STOP_WORDS
_GENERIC_ORCA_WORDS = _CALL_WORDS - {"whistle"} | {
    word for word, label_class in _CLASS_BY_WORD.items() if label_class.may_be_orca
}
_PHRASES = "|".join(sorted((word for word in _CLASS_BY_WORD if "_" in word), key=len, reverse=True))
_TOKEN = re.compile(rf"(?:{_PHRASES})s?(?![^_])|[^_]+")
_CALL_TYPE = re.compile(r"[snt]\d{1,2}(?:i{1,3}|iv|v|[a-d])?")
_INTEGER = re.compile(r"(-?\d+)(?:[.,]0+)?")
_ZERO_COUNT = re.compile(r"^\s*0\s+\w|[=:]\s*0\s*$")
"""Matches "0 calls" and "KW=0", whose number tokenization would drop."""


class Vocabulary:
    """The built-in labels, overridden by "WORD=MEANING" `mappings`; "*" matches unknown labels.

    With `is_catalog`, unknown labels and click labels are call types.
    """

    def __init__(self, mappings: Sequence[str] = (), is_catalog: bool = False) -> None:
        self.is_catalog = is_catalog
        self._overrides: dict[str, LabelClass] = {}
        first_mappings: dict[str, tuple[str, LabelClass]] = {}
        for mapping in mappings:
            raw_label, separator, class_name = mapping.rpartition("=")
            if not separator or normalize_label(class_name) not in LabelClass:
                raise UsageError(
                    f'--label "{mapping}": expected WORD=MEANING, '
                    f"with one of {', '.join(LabelClass)}"
                )
            key = "*" if raw_label.strip() == "*" else normalize_label(raw_label)
            label_class = LabelClass(normalize_label(class_name))
            first_label, first_class = first_mappings.setdefault(key, (raw_label, label_class))
            if first_label != raw_label and first_class != label_class:
                raise UsageError(
                    f'--label "{mapping}": conflicts with "{first_label}", because case and '
                    "punctuation are ignored; rename one of them in the label files"
                )
            self._overrides[key] = label_class

    def require_class(self, raw_label: str, location: object) -> LabelClass:
        """Return the class of `raw_label`, or raise an error that names `location`."""
        is_overridden = normalize_label(raw_label) in self._overrides
        if self.is_catalog and self.parse_call_type(raw_label) and not is_overridden:
            return LabelClass.ORCA
        if label_class := self.find_class(raw_label) or self._overrides.get("*"):
            return label_class
        if self.is_catalog:
            return LabelClass.ORCA
        name = raw_label.strip()
        cause = f'unknown label "{name}"' if name else "empty label"
        raise OrcaError(
            f'{location}: {cause}; map it with --label "{name or UNLABELED}=CLASS", where CLASS is '
            "orca, background, humpback, dolphin, bird, other or ignore"
        )

    def refine_class(self, label_name: str, label_class: LabelClass, species: str) -> LabelClass:
        """Return the class of `species` for an `OTHER` label that --label does not map."""
        if label_class is not LabelClass.OTHER or label_name in self._overrides:
            return label_class
        return _match_species(_SPECIES_PATTERNS, species) or label_class

    def parse_call_type(self, raw_label: str) -> str:
        """Return the call type in `raw_label`, or "" if it has none or several."""
        name = normalize_label(raw_label)
        words, label_class = _tokenize_label(name), self.find_class(raw_label)
        if words and words <= _CLICK_WORDS and name not in self._overrides:
            label_class = LabelClass.ORCA
        if not (label_class or self._overrides.get("*", LabelClass.ORCA)).is_orca:
            return ""
        if standard_types := find_standard_call_types(raw_label):
            if len(standard_types) > 1:
                return ""
            # "S01 faint" is S01, but "S01 long" is a user-defined type.
            if len(words - _GENERIC_ORCA_WORDS) == 1 and not re.search(r"_\d+(_|$)", name):
                return standard_types[0]
        is_generic = words <= _GENERIC_ORCA_WORDS | {UNLABELED} and not re.search(r"\d", name)
        return " ".join(raw_label.split()) if self.is_catalog and not is_generic else ""

    def find_class(self, raw_label: str) -> LabelClass | None:
        """Return the class of `raw_label`, or None if it is unknown or ambiguous."""
        name = normalize_label(raw_label)
        if name in self._overrides:
            return self._overrides[name]
        words = _tokenize_label(name)
        if "?" in name or words & _UNCERTAINTY_WORDS:
            return LabelClass.IGNORE
        if _has_qualified_polarity(words) or _ZERO_COUNT.search(raw_label):
            return None
        if call_types := set(filter(_CALL_TYPE.fullmatch, words)) - self._overrides.keys():
            words = words - call_types | {"orca", "call"}
        classes = {
            self._overrides.get(word) or _CLASS_BY_WORD.get(word)
            for word in words - _CALL_WORDS - _CLICK_WORDS
        }
        return None if None in classes else _combine_classes(set(filter(None, classes)), words)


def normalize_label(raw_label: str) -> str:
    """Return the canonical spelling: "Killer whale" and "killer-whale" become "killer_whale"."""
    if integer := _INTEGER.fullmatch(raw_label.strip()):
        return integer[1]
    return "_".join(re.findall(r"[^\W_]+|\?", normalize_name(raw_label))) or UNLABELED


def find_blackfish_name(text: str) -> str | None:
    """Return the key of `BLACKFISH_PATTERNS` that a label or species names, if any."""
    return _match_species(BLACKFISH_PATTERNS, text)


def _match_species[Key](patterns: Mapping[Key, str], text: str) -> Key | None:
    name = f"_{normalize_label(text)}_"
    return next((key for key, words in patterns.items() if re.search(f"_({words})s?_", name)), None)


def find_standard_call_types(text: str) -> list[str]:
    """Return the words in `text` that have the form of "S01" or "N07ii"."""
    words = filter(_CALL_TYPE.fullmatch, normalize_label(text).split("_"))
    return list(dict.fromkeys(word.capitalize() for word in words))


def normalize_call_type(call_type: str) -> str:
    """Return a key that is equal for spellings of one type, such as "s1" and "S01"."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", normalize_label(call_type))


def is_uncertain_or_clicks(text: str) -> bool:
    """Return whether free text describes an annotation as uncertain, or as clicks only."""
    words = _tokenize_label(normalize_label(text))
    return "?" in words or bool(words & _UNCERTAINTY_WORDS) or _has_only_clicks(words)


def _tokenize_label(name: str) -> set[str]:
    """Return the words and known phrases of a normalized label, singular and without stop words."""
    tokens = (token for token in _TOKEN.findall(name) if not token.isdigit() or token == name)
    words = {t[:-1] if t.endswith("s") and t[:-1] in _KNOWN_WORDS else t for t in tokens}
    return words - _STOP_WORDS


def _has_only_clicks(words: set[str]) -> bool:
    return bool(words & _CLICK_WORDS) and not words & _CALL_WORDS


def _has_qualified_polarity(words: set[str]) -> bool:
    """Detect "orca negative" or "dolphin target"; unqualified, polarity words refer to orcas."""
    classes = {_CLASS_BY_WORD[word] for word in words & _CLASS_BY_WORD.keys()}
    return bool(words & _POLARITY_WORDS) and len(classes) > 1


def _combine_classes(classes: set[LabelClass], words: set[str]) -> LabelClass | None:
    """Orca takes precedence over other classes, and "call" implies it if no animal is named."""
    if LabelClass.IGNORE in classes:
        return LabelClass.IGNORE
    is_click_only = _has_only_clicks(words)
    for label_class in LabelClass:
        if label_class in classes and label_class is not LabelClass.BACKGROUND:
            return LabelClass.IGNORE if is_click_only and label_class.may_be_orca else label_class
    if is_click_only:
        return LabelClass.IGNORE
    if classes:  # "boat whistle" is indistinguishable from "call, boat".
        return None if words & _CALL_WORDS else LabelClass.BACKGROUND
    return LabelClass.ORCA if words & _CALL_WORDS - {"song"} else None
