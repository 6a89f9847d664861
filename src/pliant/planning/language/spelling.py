"""Rewrites a command in the one spelling that the lexicon expects."""

import re
from collections import Counter

from pliant.planning.language.nouns import OBJECT_NOUNS
from pliant.planning.language.quantities import LENGTH
from pliant.planning.language.schema import Vocabulary

_NOUNS = "|".join(" ".join(OBJECT_NOUNS.values()).split())
_SYMBOLS = {
    "[\u2018\u2019]": "'",
    "[\u201c\u201d]": '"',
    "\u2212": "-",
    "[\u2013\u2014]|--+(?!>)": " , ",
    "\u00d7": "x",
    "\u00ba": "°",
    "\u03c0": "pi",
    "\u00bd": " 1/2",
    "\u00bc": " 1/4",
    "\u00be": " 3/4",
    "\u2248": "~",
    r"-*>+|=>|\u2192": " > ",
    r"\b(un|re|de|mid)-(?=[a-z])": r"\1",
    r"\b(?<!left )(?<!right )(corner) \(?(near|far|top|bottom),? (left|right)\b"
    r"(?! (?:corner|by|\d))\)?": r"\2 \3 \1",
    r"\bl(?: to |2|-to-)r\b": "left to right",
    r"\br(?: to |2|-to-)l\b": "right to left",
    r"\n|\.\.+|\u2026": " ; ",
    r"@": " at ",
    "[\U0001f44d\U0001f60a\U0001f642\U0001f64f\u263a\u2764\ufe0f]": " ",  # Smiles and thanks.
    # Apostrophes that are often left out.
    r"\b(do|does|is|are|ca|wo|must|should|would)nt\b": r"\1n't",
    r"\b(you|we)ve\b": r"\1've",
    r"\byoure\b": "you're",
    r"\bim\b": "i'm",
    r"\bid(?= like| love| be\b)": "i'd",
    r"\bits(?= (?:all|too|an?|not|been|in|on|done|\d+)\b)": "it's",
    r"\b(that|there)s\b": r"\1's",
    rf"(?:^|(?<=[,.] )|(?<=so )|(?<=yeah )|(?<=hey ))((?:the |my |this |that )?(?:it|{_NOUNS}))s"
    r"(?= (?:all|too|an?|kinda|still|not|been|in|on|upside|wet|done|\d+"
    r"|\w+ed(?! side| face| edge| end))\b)": r"\1's",
    r"\bl(?= (?:end|edge|side|sleeve)\b)": "left",
    r"\br(?= (?:end|edge|side|sleeve)\b)": "right",
    r"\b(?:mr|mrs|ms|miss|mister)\b\.? ": "the ",
    # A toy may be a "he" or a "she", and whose it is does not matter.
    r"\bhis\b|\bher(?= (?:own |other |left |right )?(?:side|head|top|bottom|base|height|middle)\b)": "its",
    rf"\bher(?= (?:{_NOUNS})\b)": "the",
    r"\b(?:him|her)self\b": "itself",
    r"\b(?:him|her|s?he)\b": "it",
    r"(?<!\w)'?em\b": "them",
    r"\bw/o\b": "without",
    r"\bw/": "with ",
    r"\bi\.?e\b\.?,?": " , ",
    r"\b(approx|deg|pls|diag)\.(?= [a-z\d])": r"\1",
    r"\b(left|near|top|front)/(?=right|far|bottom|back)": r"\1 and ",
    r"(?<=[a-z]{3})/(?=[a-z]{2})": " or ",
}
_SIGN = r"(?:[-+]|minus |plus |negative |positive )"
_AXIS = r"(?:(?:along|in|on) )?(?:the )?(?<![-+\w])(?<!ive )(?<!us )d?(?P<axis>[xyz])(?: axis| direction)?"
_OFFSET = rf"(?<![\w.])(?P<sign>{_SIGN})?(?P<length>{LENGTH})\b"


def normalised(text: str) -> str:
    """Lower case, with single spaces between words and around punctuation."""
    text = text.casefold()
    for symbol, spelling in _SYMBOLS.items():
        text = re.sub(symbol, spelling, text)
    # The numbers of a list separate its steps.
    text = re.sub(r"\bstep (?:\d|one|two|three|four)\b[:.),]?|(?<![^\s(])\d[.)](?= +[a-z])", " ; ", text)
    text = re.sub(r"(?<=\w)-(?=[^\W\d])|(?<!\w)'|'(?!\w)", " ", text)
    # "Two clockwise turns" is "two turns clockwise".
    text = re.sub(r"\b((?:counter |anti )?\w*clockwise|c?cw) (turns?|loops?|wraps?)\b", r"\2 \1", text)
    text = re.sub(r"[;!?:()#~&=]|(?<!\d)[,\"]|,(?!\d)|\.(?!\d)", r" \g<0> ", text)
    return _with_signs_on_axes(" ".join(text.split()))


def _with_signs_on_axes(text: str) -> str:
    """Writes "-5 cm along x" and "dx = -5 cm" as "5 cm -x", which is a length and a direction."""

    def rewritten(match: re.Match[str]) -> str:
        sign = "-" if re.match("-|minus|negative", match["sign"] or "") else "+"
        return f"{match['length']} {sign}{match['axis']}"

    text = re.sub(rf"{_OFFSET} {_AXIS}\b(?! ?\d)", rewritten, text)
    return re.sub(rf"{_AXIS}(?: by| =)? {_OFFSET}", rewritten, text)


def with_places_masked(text: str, vocabulary: Vocabulary) -> str:
    """The text with "place#0" and so on for the names, whose own words must not be parsed.

    "The red marker" may also be "the red one", "the red dot", "red" or "the marker", if no other place can.
    """
    names = [normalised(name) for name in vocabulary.places]
    spellings = {re.escape(name): index for index, name in enumerate(names) if name}
    spellings = dict(sorted(spellings.items(), key=lambda each: -len(each[0])))
    short = []
    for index, name in enumerate(names):
        first, _, last = map(re.escape, name.rpartition(" "))
        if first and last.isalpha() and not re.search(r"\b(?:left|right|near|far|top|bottom)\b", first):
            short += [(rf"{first} (?:one|{last[:4]}|dot|spot|target)", index), (rf"(?<=the ){last}", index)]
            short += [(rf"{first}(?=$| [,.;!?+>)]| (?:and|then|to|without|keeping|while|by|but) )", index)]
    counts = Counter(pattern for pattern, _ in short)
    for pattern, index in (*spellings.items(), *(each for each in short if counts[each[0]] == 1)):
        text = re.sub(rf"(?<![^ ]){pattern}(?![^ ])", f"place#{index}", text)
    return text
