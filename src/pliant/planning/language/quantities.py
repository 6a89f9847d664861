"""Numbers, lengths, angles and counts, in digits or in words: their patterns, and their values."""

import math
import re

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_WORDS = {word: value for value, word in enumerate(f"{_ONES} sixteen seventeen eighteen nineteen".split())}
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_DENOMINATORS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8}
_DENOMINATORS["tenth"] = 10
_SHARE = f"(?:{'|'.join(_DENOMINATORS)})s?"
_BELOW_HUNDRED = rf"(?:(?:{_TENS.replace(' ', '|')}) (?:{'|'.join(list(_WORDS)[1:10])})|{'|'.join(_WORDS)})\b"

NUMBER = (
    r"(?:(?:minus|negative|plus) )?(?:[-+]?(?:\d+ \d/[1-9]\d?|\d+/[1-9]\d*|\d+(?:\.\d+|,\d\d?(?!\d))?|\.\d+)"
    rf"|(?:(?:a|one|two|three) )?hundred(?: (?:and )?{_BELOW_HUNDRED})?"
    rf"|one eighty|two seventy|three sixty|{_BELOW_HUNDRED})"
    rf"(?: point (?:{'|'.join(list(_WORDS)[:10])})\b)?(?: and a (?:half|quarter))?"
)
_FRACTION = rf"(?:(?:an?|{NUMBER}) )?{_SHARE}"
_AMOUNT = (
    rf"(?:{_FRACTION}(?: of)?(?: an?)?|{NUMBER}|a couple(?: of)?|a single|an?|pi(?:/[1-9]\d*)?)"
    r"(?: more| further| full| whole| complete)? ?"
)
_METRES = {
    r"mms?|millimet(?:er|re)s?": 1e-3,
    r"cms?|centimet(?:er|re)s?": 1e-2,
    r"m|met(?:er|re)s?": 1.0,
    r"inch(?:es)?|\"|(?<=\d)in|(?<=\d )in(?! (?:the|an?|half|place|[-+]?[xyz])\b)": 0.0254,
    r"foot|feet|ft": 0.3048,
}
_DEGREES = {
    r"deg(?:ree)?s?|°": 1.0,
    r"rad(?:ians?)?": 180 / math.pi,
    r"(?:turn|revolution|rev|rotation|spin)s?": 360.0,
}
# "A" is an amount only before a unit's full name, and "give it a turn" does not mean 360 degrees.
_NO_AMOUNT = r"(?!an? ?(?:(?:m|turn|rotation|spin)\b|\"))"
LENGTH = rf"{_NO_AMOUNT}{_AMOUNT}(?:{'|'.join(_METRES)})"
ANGLE = rf"{_NO_AMOUNT}{_AMOUNT}(?:{'|'.join(_DEGREES)})|pi(?:/[1-9]\d*)?"
COUNT = (
    rf"once|twice|thrice|x ?\d|\d ?x|(?!a time){_AMOUNT}(?:times?|loops|wraps|rounds|laps?|coils|windings)"
    r"|(?:one|1|a single)(?: full| complete)? (?:loop|wrap|coil|winding)"
)
FRACTION = (
    rf"{_FRACTION}|half ?way|{NUMBER} ?(?:%|per ?cent)"
    r"|(?:(?:a )?(?:fraction|factor|ratio) (?:of )?)?0?\.\d+(?: ?x| times)?(?! (?:full )?(?:turn|rad))"
    r"|\d/[1-9]"
)


def metres(text: str) -> float:
    """The value of a match of `LENGTH`."""
    return _converted(text, _METRES)


def degrees(text: str) -> float:
    """The value of a match of `ANGLE`."""
    return _converted(re.sub(r"^pi[/\d]*$", r"\g<0> rad", text), _DEGREES)


def _converted(text: str, units: dict[str, float]) -> float:
    for unit, size in units.items():
        if match := re.fullmatch(rf"({_AMOUNT})(?:{unit})", text):
            return round(size * amount(match[1]), 9)
    return math.nan


def amount(text: str) -> float:
    """The value of a number, a fraction or a count. Words that are no part of the number are skipped."""
    text = re.sub(r"(?<=\d),(?=\d)", ".", text).replace("halfway", "half")
    sign = -1 if re.match(r"-|minus|negative", text) else 1
    if match := re.match(r"pi(?:/(\d+))?", text):
        return math.pi / float(match[1] or 1)
    whole, _, extra = text.partition(" and a ")
    whole, _, decimal = whole.partition(" point ")
    words = re.findall(r"[\d./]+|[a-z]+|%", whole)
    named = {"twice": 2, "couple": 2, "thrice": 3}
    total, has_digits, scale = 0.0, False, 1.0
    for word in words:
        if word[0] in "0123456789.":
            numerator, _, denominator = word.partition("/")
            total, has_digits = total + float(numerator) / float(denominator or 1), True
        elif word == "hundred":
            total = 100 * max(total, 1)
        elif word in _WORDS or word in named:
            value = (_WORDS | named)[word]
            # "One eighty" is 180.
            total, has_digits = (100 * total if 0 < total < 10 and value >= 20 else total) + value, True
        elif word.removesuffix("s") in _DENOMINATORS:
            scale /= _DENOMINATORS[word.removesuffix("s")]
        elif word in ("%", "percent", "cent"):
            scale /= 100
    total = total if has_digits or total else 1.0
    total += _WORDS[decimal.split()[0]] / 10 if decimal else 0
    total += 1 / _DENOMINATORS[re.split(r"(?<=half)|(?<=quarter)", extra)[0]] if extra else 0
    return sign * total * scale
