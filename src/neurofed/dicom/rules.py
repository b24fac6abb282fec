"""The words by which a description is read, and a site's own rules."""

import hashlib
import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from ..errors import NeurofedError
from ..files import check_format
from ..imaging.sequences import SEQUENCES
from ..settings.yaml_files import read_yaml
from .weighting import OTHER

RULES_FORMAT = 2
_SHIPPED = Path(__file__).with_name("sequences.yaml")
# Format 1 had only rules. These are hashes of the shipped ones, which the words have replaced.
_SHIPPED_IN_FORMAT_1 = (
    "309b34316175",
    "7491f860b8e2",
    "6711472b55b3",
    "75ef2edd8418",
    "5ad68fa7804a",
    "4d53680f66b4",
    "4cbd5d2d99e1",
)


@dataclass(frozen=True)
class Rule:
    """What a description must and must not hold to be named as a sequence."""

    sequence: str
    needed: list[re.Pattern[str]]
    barred: list[re.Pattern[str]]

    def fits(self, text: str) -> bool:
        needed = all(pattern.search(text) for pattern in self.needed)
        return needed and not any(pattern.search(text) for pattern in self.barred)


@dataclass(frozen=True)
class Rules:
    """What sequences.yaml holds."""

    sites_rules: list[Rule]
    words: dict[str, re.Pattern[str]]

    def found(self, kind: str, text: str) -> bool:
        return bool(self.words[kind].search(text))

    def without(self, kind: str, text: str) -> str:
        return self.words[kind].sub("", text)


def as_words(description: str) -> str:
    marked = re.sub(r"(?i)(?<=[\s_])-(?=c\b)|(?<=\bc)-(?!\w)|(?<=\+/)-", " minus ", description)
    return re.sub(r"[\W_]+", " ", marked.replace("+", " plus ").replace("*", " star ")).strip()


def without_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


def read_rules(path: Path) -> Rules:
    content = read_yaml(path)
    if not (isinstance(content, dict) and isinstance(content.get("rules"), list)):
        raise NeurofedError(f"{path} should have a list called `rules`.")
    check_format(path, content.get("format", 1), RULES_FORMAT)
    rules = [
        _rule(entry, f"Rule {number} in {path}")
        for number, entry in enumerate(content["rules"], start=1)
        if _hashed(entry) not in _SHIPPED_IN_FORMAT_1
    ]
    words, changed = read_yaml(_SHIPPED)["words"], content.get("words") or {}
    if not (isinstance(changed, dict) and changed.keys() <= words.keys()):
        raise NeurofedError(f"The `words` in {path} can be: {', '.join(words)}.")
    either = {kind: "|".join(_listed(each)) or "(?!)" for kind, each in (words | changed).items()}
    agent = f"(?:{either['agent']})"
    compiled = {
        kind: _compiled(pattern.replace("AGENT", agent), f"words.{kind} in {path}")
        for kind, pattern in either.items()
    }
    return Rules(rules, compiled)


def _hashed(entry: object) -> str:
    return hashlib.sha256(json.dumps(entry, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _rule(entry: object, where: str) -> Rule:
    if not (isinstance(entry, dict) and set(entry) - {"none"} == {"sequence", "all"}):
        raise NeurofedError(f"{where} should have `sequence` and `all`, and may have `none`.")
    if entry["sequence"] not in (*SEQUENCES, OTHER):
        raise NeurofedError(f"{where} should name one of {', '.join(SEQUENCES)} or {OTHER}.")
    needed, barred = (
        [_compiled(pattern, where) for pattern in _listed(entry.get(key, []))]
        for key in ("all", "none")
    )
    return Rule(entry["sequence"], needed, barred)


def _listed(patterns: object) -> list[str]:
    return list(map(str, patterns if isinstance(patterns, list) else [patterns]))


def _compiled(pattern: str, where: str) -> re.Pattern[str]:
    try:
        return re.compile(rf"\b(?:{pattern})\b", re.IGNORECASE)
    except re.error as error:
        raise NeurofedError(f"{where} has an invalid regular expression: {error}.") from None
