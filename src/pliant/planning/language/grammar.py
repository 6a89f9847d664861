"""Reads commands by their key words. It refuses questions, second actions, and stray numbers and places."""

import contextlib
import re
from typing import Any

from pliant.planning.language.clauses import asked
from pliant.planning.language.quantities import quantities, turn_of
from pliant.planning.language.schema import THINGS, Intent, NotUnderstoodError, Vocabulary

_SIDES = {
    "left": r"left(?:most|[ -]hand)?|leftwards?|west(?:ern)?",
    "right": r"right(?:most|[ -]hand)?|rightwards?|east(?:ern)?",
    "near": r"near(?:er|est)?|close(?:r|st)|front|bottom|lower|south(?:ern)?",
    "far": r"far|f[au]rthe(?:r|st)|back|rear|top|upper|north(?:ern)?",
}
_SIDE = "|".join(_SIDES.values())
_PIECE = r"end|tip|tail|edge|side|hem|border|corner|half|face"
_OBJECT = "|".join(["it", "this", "thing", "everything", *" ".join(THINGS.values()).split()])
_MIDDLE = r"(?:middle|cent(?:er|re))"
_PIECES = {"rope": "end", "cloth": "edge", "solid": "side"}
_ME = r"(?:me|us|you|myself|yourself|the (?:user|operator|camera|viewer))"
_OPPOSITES = {"left": "right", "right": "left", "near": "far", "far": "near"}
_DIRECTIONS = {
    "far": rf"away|f[au]rther (?:back|off|from {_ME})|backwards?|far|rear|north|(?:\+ ?|positive |plus )y",
    "near": rf"(?:towards?|to) {_ME}|closer|nearer|near|front|south|my way|(?:-|negative |minus )y",
    "left": _SIDES["left"] + r"|(?:-|negative |minus )x",
    "right": _SIDES["right"] + r"|(?:\+ ?|positive |plus )x",
}
# These give way to any of those: "back to the left", "further right".
_VAGUE = {"far": r"back|f[au]rther", "near": r"forwards?"}
_SHAPES = {
    "U": r"u|horse ?shoe|hairpin",
    "V": r"v|vee|chevron",
    "L": r"l|ell|right[ -]angled?|elbow",
    "S": r"s|ess|snake|serpentine",
    "C": r"c|arc|crescent|(?:semi|half)[ -]?(?:circle|moon)",
    "circle": r"circle|circular|loop|ring|hoop|round(?= shape|$)|o",
    "line": r"un(?:bend|curl|coil|kink)|straight\w*|line|taut|(?:kink|bend)s out"
    r"|(?:rid of|out|remove) (?:\w+ ){0,2}(?:kink|bend)s?",
}
_VERBS = {
    "flatten": r"un-?(?:fold|crumple|wrinkle|furl|roll|bunch|crease)\w*|undo (?:\w+ )?fold\w*|flat\w*"
    rf"|spread\w*|smooth(?!ly)\w*|open(?:ed)?(?! the (?!{_OBJECT}))|wrinkles?|creases|straighten\w*"
    r"|(?:lay|even|stretch) (?:\w+ ){0,2}out",
    "fold": r"fold(?:ed|ing)?|doubled?|halve",
    "thread": r"through|thread(?:ed|ing)?|thru|via",
    "turn": r"turn(?:ed|ing)?|rotat\w+|spin|spun|twist|swivel|pivot|yaw|twirl",
    "lift": r"lift(?:ed|ing)?|rais(?:e|ed|ing)|hoist(?:ed)?|elevated?|up(?:wards?)?|higher|in(?:to)? the air"
    r"|(?:off|above) the (?:table|ground|floor|surface)|(?:\+ ?|positive )z",
}
_MOVES = (
    r"(?:mov|plac|tak|slid|nudg|relocat|translat|shov)(?:e|ed|ing)|put|bring|drag|pull|push|shift|carry|set"
    r"|lay|drop|get|go(?:es)?|be|ends? up|scoot\w*|(?:re)?position|transfer|tug|touch\w*|bump|draw|send|align"
    r"|line|deliver|reach\w*|meets?|cover|haul|budge|jog"
)
_REFUSED = (
    r"not|never|no(?! longer| wrinkles| creases)|\w+n't|dont|cannot|avoid\w*|stop|cancel|if it|unless|twice"
    r"|thirds|quarters|times|between|halfway to|both (?:ends|corners|edges)(?! touch| meet)"
    r"|(?:ends|corners) (?:up|to the)|cut|snip|slice|tie|knot|braid|untie|untangle"
    r"|flip(?!.* (?:onto|to) )|upside|inside out|turn \w+(?: \w+)? over"
    r"|tilt|topple|throw|toss|tear|rip|roll|wrap|wind|crumple|scrunch|bunch|crush|squeeze|squash|squish"
    r"|compress|press|wring|wipe|wash|clean|hang|shake|paint|glue|tape|heat|burn|break|stack|weigh|measure"
    r"|look(?! like)|(?:turn|switch) (?:\w+ )?(?:on|off)(?! the (?:spot|table))|on its (?:side|head|back)"
)
_QUESTION = r"(?:^|, )(?:is|are|was|does|did|has|what(?! i)|which|why|who|where|how(?! about)|tell me)\b"
_AT = r"\b(?:to|on|onto|in|into|inside|at|over|towards?)\b"
_THE = r"(?:(?:the|my|that|this) )?"
_NOT_AT = (
    r"from|off|beside|behind|under(?:neath)?|below|above|around|past|beyond|next to"
    rf"|(?:out|outside|short|{_SIDE})(?<!top) of"
)
# A destination that is no side, part or shape, nor the table.
_ELSEWHERE = (
    rf"\b(?:to|towards?|on|onto|in|into|from) (?:the|my) (?!(?:{_SIDE}|{_PIECE}|{_OBJECT}|table\w*|air|middle"
    r"|cent(?:er|re)|other|opposite|diagonal|shape|form|letter|spot|user|operator|camera|viewer|ground|surface"
    r"|(?:\S+ ){1,2}(?:direction|axis|shape))\b)\w"
)
# Stands for the destination in a text.
_HERE = "\0"


def parse(command: str, vocabulary: Vocabulary) -> Intent:
    text, denied = asked(vocabulary.masked(command))
    intent = _intent(text, vocabulary)
    for clause in denied:
        forbidden = None
        with contextlib.suppress(NotUnderstoodError):
            forbidden = _intent(clause, vocabulary)
        if forbidden == intent or _found(r"touch\w*|hit\w*|cross\w*|bump\w*", clause):
            raise NotUnderstoodError("it forbids what a goal cannot rule out")
    return intent


def _intent(text: str, vocabulary: Vocabulary) -> Intent:
    place, text = _place(text, vocabulary)
    if word := _found(_REFUSED, text):
        raise NotUnderstoodError(f"{word!r} is beyond the grammar")
    if not text or re.search(_QUESTION, text):
        raise NotUnderstoodError("it asks for nothing to be done")
    distance, turn, rest = quantities(re.sub(r"(?<=\w)'\w{1,2}\b", "", text))
    # In "right over to the tray" and "straight up" they only add force.
    arriving = rf"(?:on|onto|over|in|into|to|at) (?:\w+ ){{0,3}}{_HERE}"
    rest = re.sub(rf"(?<!the )\bright (?=up\b|through|{arriving})", "", rest)
    rest = re.sub(rf"\bstraight (?=(?:up\w*|to|towards?|through|away|forwards?|{_SIDE})\b)", "", rest)
    parts, rest = _parts(rest, vocabulary.kind)
    if not place and re.search(_ELSEWHERE, rest):
        raise NotUnderstoodError("it names no known place")
    says = {action for action, words in _VERBS.items() if _found(words, rest)}
    if place:
        values = _to_place(rest, place, parts, says, vocabulary)
    else:
        values = _action(rest, vocabulary.kind, parts, says, turn)
    if turn is not None and values["action"] != "turn" and values.get("shape") != "L":
        raise NotUnderstoodError("only a turn takes an angle")
    return vocabulary.validated(values | {"distance": distance})


def _to_place(text: str, place: str, parts: list[str], says: set[str], known: Vocabulary) -> dict[str, Any]:
    enters = place in known.slots and known.kind == "rope" and _found("insert|feed|pass|route", text)
    if says & {"fold", "turn"} or len(set(parts)) > 1 or (parts and "lift" in says and _found("then", text)):
        raise NotUnderstoodError("it asks for more than one action")
    if "thread" in says or enters:
        return {"action": "thread", "place": place}
    if not (_found(_MOVES, text) or re.search(_AT, text)):
        raise NotUnderstoodError(f"it does not say what goes to the {place}")
    if re.search(rf"(?:^|, )(?:move|put|bring|push|slide|lift) {_THE}{_HERE}", text):
        raise NotUnderstoodError(f"the {place} cannot be moved")
    return {"action": "move", "part": parts[0] if parts else "all", "place": place}


def _action(text: str, kind: str, parts: list[str], says: set[str], turn: float | None) -> dict[str, Any]:
    shapes = [name for name, words in _SHAPES.items() if _found(words, text)] if kind == "rope" else []
    direction = _direction(text)
    _check_single(text, says, direction)
    if (
        shapes
        and _found("(?:and|then) (?:lift|raise|rotate|move|slide)", text)
        and not _found("pick|grab|take", text)
    ):
        raise NotUnderstoodError("it asks for more than one action")
    lies_flat = "flatten" in says and not (direction and _found("stretch|slide|drag|push", text))
    if kind == "rope" and (shapes or lies_flat) and not (turn and "turn" in says):
        return {"action": "shape", "shape": (*shapes, "line")[0]}
    if kind == "rope" and turn == 90 and _found("bend|bent|form|make|shape", text):
        return {"action": "shape", "shape": "L"}
    if lies_flat:
        return {"action": "flatten"}
    if "fold" in says or (len(parts) == 2 and re.search(_AT, text)):
        return _fold(text, kind, parts, direction)
    if len(set(parts)) > 1:
        raise NotUnderstoodError("it names two parts")
    if "turn" in says or turn is not None:
        if turn is None and _found("into", text):
            raise NotUnderstoodError("it names no known shape")
        return {"action": "turn", "degrees": turn_of(turn, text)}
    is_terse = len(re.findall(r"\w+", text)) <= 4 and not _found(rf"(?!{_MOVES}|lift|raise|pick)\w+ up", text)
    if not (parts or _found(_OBJECT, text) or is_terse):
        raise NotUnderstoodError("it names neither the object nor a part of it")
    part = parts[0] if parts else "all"
    if direction and (_found(_MOVES, text) or "lift" not in says):
        return {"action": "shift", "part": part, "direction": direction}
    if "lift" in says:
        return {"action": "lift", "part": part}
    raise NotUnderstoodError("it names no known action, or no known place")


def _check_single(text: str, says: set[str], direction: str | None) -> None:
    """Two clauses that each have an action of their own ask for two. Picking up is a part of any."""
    steps = []
    for clause in re.split(r",|\b(?:and|then|before|after)\b", text):
        own = {action for action in says if _found(_VERBS[action], clause)}
        if "lift" in own and (len(own) > 1 or _found("pick|fold", text)):
            own.remove("lift")
        goes = _found(_MOVES, clause) or says == {"lift"}
        if not own and direction and goes and _direction(clause) and "fold" not in says:
            own = {"shift"}
        steps.append(own)
    if len({frozenset(own) for own in steps if own}) > 1:
        raise NotUnderstoodError("it asks for more than one action")


def _direction(text: str) -> str | None:
    text = re.sub(rf"\bfrom (?:the )?(?:{_SIDE})\b", " ", text)
    for ways in (_DIRECTIONS, _VAGUE):
        found = [side for side, words in ways.items() if _found(words, text)]
        if len(found) > 1 and not _found(_VERBS["fold"], text):
            raise NotUnderstoodError("it names two directions")
        if found:
            return found[0]
    return None


def _fold(text: str, kind: str, parts: list[str], direction: str | None) -> dict[str, Any]:
    """The part is the one that is carried."""
    if _found(r"into an? (?!(?:\w+ )?(?:triang|rectang|half))\w+", text):
        raise NotUnderstoodError("it can be folded in half, and into nothing else")
    carried = [each for each in parts if " " in each]
    slanted = _found(r"diagonal(?:ly)?|triang\w+|corner[ -]to[ -]corner|opposite corners", text)
    start = re.search(
        rf"\b({_SIDE})[ -](?:to|over|onto)[ -](?:the )?(?:{_SIDE})\b|from (?:the )?({_SIDE})\b", text
    )
    if start:
        carried.append(f"{_side(start[1] or start[2])} {_PIECES[kind]}")
    elif direction and not slanted and not _found("back on", text):
        carried.append(f"{_OPPOSITES[direction]} {_PIECES[kind]}")
    return {"action": "fold", "part": next(iter(carried), None), "diagonal": bool(slanted and not carried)}


def _place(text: str, vocabulary: Vocabulary) -> tuple[str | None, str]:
    """Where it is to go, and the text without any place. A word that is in one name alone will do."""
    names = {" ".join(name.casefold().split()): name for name in vocabulary.places}
    spellings = {f"place_{index}": name for index, name in enumerate(vocabulary.places)}
    for spelt, name in names.items():
        first, *others = spelt.split()
        if others and sum(first in each.split() for each in names) == 1 and not _found(_SIDE, first):
            spellings[rf"{re.escape(first)}(?: (?:one|dot|mark|spot|point|target)|(?= ,|$))"] = name
    if len(vocabulary.slots) == 1:
        spellings[r"(?<=through the )(?:gap|hole|opening|slit)"] = vocabulary.slots[0]
    found = set()
    text = re.sub(rf"\b{_MIDDLE} of the (?=place_)", "", text)
    for spelling, name in spellings.items():
        spelt = rf"(?<!\w){spelling}(?!\w)"
        # Where it starts from is of no account.
        text = re.sub(rf"(?<!away )\b(?:from|off|off of|out of) {_THE}{spelt}", " ", text)
        if relation := re.search(rf"\b({_NOT_AT}) {_THE}{spelt}", text):
            raise NotUnderstoodError(f"it can go to a place or through it, and not {relation[1]!r} one")
        text, count = re.subn(spelt, _HERE, text)
        found |= {name} if count else set()
    if len(found) > 1:
        raise NotUnderstoodError("it names two places")
    return next(iter(found), None), text


def _parts(text: str, kind: str) -> tuple[list[str], str]:
    """The one that moves first, and the text without them. A part that another goes to makes a fold."""
    text = re.sub(rf"\b(?:{_PIECE}) of the table|\b(?:down|along|across) the {_MIDDLE}", "", text)
    before = rf"(?P<before>(?:(?:{_SIDE}|other|opposite)[ -]+){{1,2}})(?P<piece>{_PIECE})\b"
    where = (
        rf" (?:(?:on|at|in) (?:the|my|your) (?:{_SIDE})(?:[ -](?:left|right))?"
        rf"|(?:nearest|closest|f[au]rthest)(?: away)?(?: to| from)?(?: {_ME})?"
        rf"|(?:near|facing|next to) {_ME})\b"
    )
    after = rf"(?:{_PIECE})(?: of (?:the \w+|it))?(?: that| which)?(?: is)?(?P<after>(?:{where}){{1,2}})"
    bare = r"(?:middle|(?<=the )cent(?:er|re)|(?<=its )cent(?:er|re)|^cent(?:er|re)(?! the| it)|mid-?point)\b"
    bare += r"|(?<!on )top\b" * (kind == "solid")
    pattern = re.compile(rf"(?P<to>\b(?:to|onto|towards?) the )?\b(?:{before}|{after}|{bare})")
    moved: list[str] = []
    targets, rest = [], text
    for match in pattern.finditer(text):
        words = re.findall(rf"\b(?:{_SIDE})\b", match["before"] or match["after"] or "")
        sides = sorted(set(map(_side, words)), key=lambda side: (side in ("left", "right"), side))
        if match["to"] and match["piece"] == "side" and not (moved and kind == "cloth"):
            continue  # It is a direction.
        rest = rest.replace(match[0], " to " if match["to"] else " ", 1)
        if match["to"] or (match["before"] and not sides):
            targets.append(sides[0] if sides else "")
        elif kind == "solid" and ("top" in match[0] or not sides):
            moved.append("top" if "top" in match[0] else "all")
        elif kind == "cloth" and (len(sides) == 2 or "corner" in match[0]):
            moved.append(" ".join([*sides, "corner"]))
        else:
            moved.append(f"{sides[-1]} {_PIECES[kind]}" if sides else "middle")
    if re.search(rf"\b(?:to|towards?) the {_MIDDLE}\b", text):
        raise NotUnderstoodError("it can go to a named place, and not to the middle")
    unnamed = _found(r"(?:an?|the|one|that|this|other) (?:end|tip|edge|corner)", rest if moved else text)
    if not moved and unnamed and not _found(rf"{_VERBS['fold']}|{_VERBS['thread']}", rest):
        raise NotUnderstoodError("it does not say which end, edge or corner")
    if targets and not moved and _found(_VERBS["fold"], rest):
        rest += f" {targets[0]}"
    return moved + ["all"] * bool(moved and targets), rest


def _side(word: str) -> str:
    return next(side for side, words in _SIDES.items() if re.fullmatch(words, word))


def _found(words: str, text: str) -> str | None:
    match = re.search(rf"(?<!\w)(?:{words})\b", text)
    return match[0] if match else None
