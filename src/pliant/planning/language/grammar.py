"""Reads commands by their key words. It refuses negations, and stray numbers and places."""

import re
from typing import Any

from pliant.planning.language.quantities import quantities, turn_of
from pliant.planning.language.schema import Intent, NotUnderstoodError, Vocabulary

_SIDES = {
    "left": r"left(?:most|[ -]hand)?|leftwards?|west",
    "right": r"right(?:most|[ -]hand)?|rightwards?|east",
    "near": r"near(?:er|est)?|close(?:r|st)|front|bottom|lower|south",
    "far": r"far|f[au]rthe(?:r|st)|back|rear|top|upper|north",
}
_SIDE = "|".join(_SIDES.values())
_PIECE = r"end|tip|edge|side|hem|border|corner|half|face"
_FARNESS = r"nearest|closest|f[au]rthest"
_ME = r"(?:me|us|you|myself|the (?:user|operator|camera|front))"
_DIRECTIONS = {
    "far": rf"away(?: from {_ME})?|f[au]rther|back(?:wards?)?|far(?: side)?|north",
    "near": rf"(?:towards?|to) {_ME}|closer|nearer|forwards?|near(?: side)?|front|south",
    "left": _SIDES["left"],
    "right": _SIDES["right"],
}
_SHAPES = {
    "line": r"(?:un(?:bend|curl|coil|kink))|straight(?:en(?:ed)?)?|line|taut",
    "circle": r"circle|circular|loop|ring|hoop|round|o",
    "U": r"u|horseshoe|hairpin",
    "V": r"v|chevron",
    "L": r"l|right[ -]angle",
    "S": r"s|snake|serpentine",
    "C": r"c|arc|crescent|semicircle",
}
_VERBS = {
    "flatten": r"un(?:fold|crumple|wrinkle)\w*|flat\w*|spread|smooth\w*|open(?:ed)?|wrinkles?|creases?",
    "fold": r"fold(?:ed)?|double[d]?|halve",
    "thread": r"through|thread(?:ed)?|thru",
    "turn": r"turn(?:ed)?|rotate[d]?|spin|spun|twist|swivel|pivot|yaw",
    "lift": r"lift(?:ed)?|raise[d]?|hoist|elevate|up(?:wards?)?|off the table|above the table",
}
_MOVES = (
    r"move[d]?|put|place[d]?|bring|take|drag|pull|push|slide|shift|carry|nudge|set|lay|drop|get|go|be"
    r"|ends? up|scoot|position|transfer|relocate|translate|tug|shove|touch(?:ing)?"
)
_REFUSED = (
    r"not|never|don'?t|without|avoid|stop|cut|tie|knot|untie|untangle|flip|upside|throw|tear|twice|thirds"
    r"|quarters|then"
)
_AT = r"\b(?:to|on|onto|in|into|at|over|towards?)\b"
_OBJECT = (
    r"it|rope|cable|cord|string|wire|cloth|towel|fabric|sheet|shirt|napkin|block|toy|sponge|plush|object"
    r"|solid|thing"
)
_NOT_AT = rf"from|off|beside|behind|under|around|past|beyond|next to|(?:out|outside|{_SIDE})(?<!top) of"
# A destination that is no side, part or shape, nor the table.
_ELSEWHERE = (
    rf"\b(?:to|on|onto|in|into) the (?!(?:{_SIDE}|{_PIECE}|{_OBJECT}|table|air|middle|cent(?:er|re)|other"
    r"|opposite|diagonal|shape|form|letter|spot|user|operator|camera|\w+ direction)\b)\w"
)


def parse(command: str, vocabulary: Vocabulary) -> Intent:
    text = " ".join(command.casefold().replace("\u2019", "'").split())
    place, text = _place(text, vocabulary)
    if word := _found(_REFUSED, text):
        raise NotUnderstoodError(f"{word!r} is beyond the grammar")
    text = re.sub(r"'\w{1,2}\b", "", text)
    distance, turn, rest = quantities(text)
    parts, rest = _parts(rest, vocabulary.kind)
    if not place and re.search(_ELSEWHERE, rest):
        raise NotUnderstoodError("it names no known place")
    return vocabulary.validated(_action(rest, vocabulary.kind, place, parts, turn) | {"distance": distance})


def _action(text: str, kind: str, place: str | None, parts: list[str], turn: float | None) -> dict[str, Any]:
    says = {action for action, words in _VERBS.items() if _found(words, text)}
    part = parts[0] if parts else "all"
    direction = next((side for side, words in _DIRECTIONS.items() if _found(words, text)), None)
    if place:
        if "thread" in says:
            return {"action": "thread", "place": place}
        if says & {"fold", "turn"} or not (_found(_MOVES, text) or re.search(_AT, text)):
            raise NotUnderstoodError(f"it does not say what goes to the {place}")
        return {"action": "move", "part": part, "place": place}
    shape = next((name for name, words in _SHAPES.items() if _found(words, text)), None)
    goes_straight = _found(r"straight (?:up|down|to|towards?|away|back|forwards?|left|right)", text)
    if kind == "rope" and (shape or "flatten" in says) and not goes_straight:
        return {"action": "shape", "shape": shape or "line"}
    if "flatten" in says and ("fold" not in says or _found("undo|out|is|no longer", text)):
        return {"action": "flatten"}
    if "fold" in says or (len(parts) == 2 and re.search(_AT, text)):
        lateral = re.search(rf"\b({_SIDE}) (?:to|over|onto) (?:the )?({_SIDE})\b", text)
        sided = [f"{_side(lateral[1])} {'end' if kind == 'rope' else 'edge'}"] if lateral else []
        carried = next((each for each in parts + sided if " " in each), None)
        slanted = not carried and _found(r"diagonal(?:ly)?|triangle|corner to corner", text)
        return {"action": "fold", "part": carried, "diagonal": bool(slanted)}
    if "turn" in says or turn is not None:
        return {"action": "turn", "degrees": turn_of(turn, text)}
    if not (parts or _found(_OBJECT, text) or len(text.split()) <= 4):
        raise NotUnderstoodError("it names neither the object nor a part of it")
    if direction and (_found(_MOVES, text) or "lift" not in says):
        return {"action": "shift", "part": part, "direction": direction}
    if "lift" in says:
        return {"action": "lift", "part": part}
    raise NotUnderstoodError("it names no known action, or no known place")


def _place(text: str, vocabulary: Vocabulary) -> tuple[str | None, str]:
    """The one that is named, and the text without it. A word that is in one name alone will do."""
    names = {" ".join(name.casefold().split()): name for name in vocabulary.places}
    for spelt in sorted(names, key=len, reverse=True):
        if match := re.search(rf"(?<!\w){re.escape(spelt)}(?!\w)", text):
            rest = _without_place(text, *match.span())
            if _place(rest, vocabulary)[0] not in (None, names[spelt]):
                raise NotUnderstoodError("it names two places")
            return names[spelt], rest
    for spelt, name in names.items():
        first, *others = spelt.split()
        is_own = others and sum(first in each.split() for each in names) == 1 and not _found(_SIDE, first)
        if is_own and (match := re.search(rf"\b{re.escape(first)}(?: (?:one|dot|mark|spot))?\W*$", text)):
            return name, _without_place(text, *match.span())
    return None, text


def _without_place(text: str, start: int, stop: int) -> str:
    if relation := re.search(rf"\b({_NOT_AT}) (?:the |my |that |this )?$", text[:start]):
        raise NotUnderstoodError(f"it can go to a place or through it, and not {relation[1]!r} one")
    return f"{text[:start]} {text[stop:]}"


def _parts(text: str, kind: str) -> tuple[list[str], str]:
    """In their order, and the text without them."""
    before = rf"(?P<before>(?:(?:{_SIDE})[ -]+){{1,2}})(?P<piece>{_PIECE})\b"
    after = (
        rf"(?P<later>{_PIECE})(?: of \w+ \w+)?(?: that| which)?(?: is)? (?:on (?:the|my|your) |at the )?"
        rf"(?P<after>(?<!end )(?<!edge )(?<!corner )(?:{_SIDE})|{_FARNESS})\b(?: (?:to|from))?(?: {_ME})?"
    )
    bare = r"(?P<middle>middle|cent(?:er|re)|midpoint)\b" + (
        r"|(?<!on )(?P<top>top)\b" if kind == "solid" else ""
    )
    pattern, found = (
        re.compile(rf"(?<!to the )(?<!towards the )(?<!toward the )\b(?:{before}|{after}|{bare})"),
        [],
    )
    for match in pattern.finditer(text):
        words = (match["before"] or match["after"] or "").replace("-hand", "").replace(" hand", "")
        sides = sorted(map(_side, re.findall(r"\w+", words)), key=lambda side: side in ("left", "right"))
        if kind == "solid" and ("top" in match[0] or not sides):
            found.append("top" if "top" in match[0] else "all")
        elif len(sides) == 2 or "corner" in match[0]:
            found.append(" ".join([*sides, "corner"]))
        else:
            found.append(
                f"{sides[0]} { {'rope': 'end', 'cloth': 'edge', 'solid': 'side'}[kind] }"
                if sides
                else "middle"
            )
    rest = pattern.sub(" ", text)
    # A part that is the destination makes a fold.
    target = re.search(rf"to the (?:(?:{_SIDE}|other|opposite)[ -]+){{1,2}}(?:end|edge|corner)\b", rest)
    if target and found:
        return [*found, "all"], rest.replace(target[0], " to ")
    if (
        not found
        and _found(r"(?:an?|the|one|that|this) (?:end|tip|edge|corner)", rest)
        and "diagonal" not in rest
    ):
        raise NotUnderstoodError("it does not say which end, edge or corner")
    return found, rest


def _side(word: str) -> str:
    return next(side for side, words in _SIDES.items() if re.fullmatch(words, word))


def _found(words: str, text: str) -> str | None:
    match = re.search(rf"\b(?:{words})\b", text)
    return match[0] if match else None
