"""Lengths and angles in a command."""

import re

from pliant.planning.language.schema import NotUnderstoodError

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_WORDS = {word: value for value, word in enumerate(f"{_ONES} sixteen seventeen eighteen nineteen".split())}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_SPELT = "|".join([*_WORDS, "hundred"])
_NUMBER = (
    r"(?P<number>(?<![\w.])-?(?:\d+(?:[.,]\d+)?|\.\d+)"
    rf"|\b(?:an? )?(?:{_SPELT})(?:[ -](?:and )?(?:{_SPELT}))*\b"
    r"|\b(?:a |one )?(?:half|quarter)(?: of)?(?: an?)?|\ban?\b)[ -]?"
)
_METRES = {
    r"mm|millimet(?:er|re)s?": 1e-3,
    r"cm|centimet(?:er|re)s?": 1e-2,
    r"m|met(?:er|re)s?": 1.0,
    r"inch(?:es)?|\"": 0.0254,
    r"foot|feet|ft": 0.3048,
}
_DEGREES = {r"deg(?:rees?)?|°": 1.0, r"rad(?:ians?)?": 57.29578, r"turn|revolution|rotation": 360.0}
_AROUND = r"\ba?round\b"
_CLOCKWISE = r"\b(?:(?P<against>counter|anti)[ -]?)?clockwise\b|\b(?P<short>c?cw)\b"


def lengths(text: str) -> tuple[list[float], str]:
    """Metres, in lower-case `text`, and the text without them."""
    return _measured(text, _METRES)


def angles(text: str) -> tuple[list[float], str]:
    """Degrees counter-clockwise, in lower-case `text`, and the text without them and their sense."""
    found, text = _measured(text, _DEGREES)
    if sense := re.search(_CLOCKWISE, text):
        sign = 1 if sense["against"] or sense["short"] == "ccw" else -1
        found, text = [sign * each for each in found or [90.0]], re.sub(_CLOCKWISE, " ", text)
    return found, text


def quantities(text: str) -> tuple[float | None, float | None, str]:
    """The length and the angle in lower-case `text`, where it has one, and the text without them."""
    distances, text = lengths(text)
    turns, text = angles(text)
    # "One" is a pronoun too.
    if len(distances) > 1 or len(turns) > 1 or re.search(rf"\d|\b(?!one\b)(?:{_SPELT})\b|\bone and\b", text):
        raise NotUnderstoodError("give one length or angle, with its unit")
    return next(iter(distances), None), next(iter(turns), None), text


def turn_of(degrees: float | None, text: str) -> float | None:
    """Of a command to turn, from what `quantities` gave."""
    if re.search(r"\bright(?:wards?)?\b(?![ -]angle)", text):
        return -abs(degrees or (180.0 if re.search(_AROUND, text) else 90.0))
    return 180.0 if degrees is None and re.search(_AROUND, text) else degrees


def _measured(text: str, units: dict[str, float]) -> tuple[list[float], str]:
    found = []
    for unit, size in units.items():
        pattern = re.compile(rf"{_NUMBER}(?:{unit})(?![a-z])")
        found += [round(size * _value(each["number"]), 9) for each in pattern.finditer(text)]
        text = pattern.sub(" ", text)
    return found, text


def _value(number: str) -> float:
    if re.search(r"\d", number):
        return float(number.replace(",", "."))
    if "half" in number or "quarter" in number:
        return 0.5 if "half" in number else 0.25
    words, total = [each for each in re.split("[ -]", number) if each not in ("a", "an", "and")], 0
    for word in words:
        total = 100 * max(total, 1) if word == "hundred" else total + _WORDS[word]
    # "One eighty" is an angle.
    return (
        1.0 if not words else total + 99.0 * (len(words) > 1 and words[0] == "one" and words[1] != "hundred")
    )
