"""What a language model is shown."""

import json
from typing import Any

from pliant.planning.language.schema import PARTS, SHAPES, Vocabulary

_MEANINGS = {
    "move": "take a part to a named place",
    "shift": "move a part left, right, near (towards me) or far (away)",
    "lift": "raise a part off the table",
    "turn": "rotate the object; clockwise is negative",
    "shape": f"lay the rope out as one of: {', '.join(SHAPES)}",
    "thread": "pass the rope through a place",
    "fold": "fold it over, by the part if one is named",
    "flatten": "spread the cloth out",
}
# For each kind: three ways to name a part, and what they mean.
_NAMED = {
    "rope": (("the right tip", "right end"), ("the end closest to me", "near end"), ("its centre", "middle")),
    "cloth": (
        ("the right side", "right edge"),
        ("the top left corner", "far left corner"),
        ("the front hem", "near edge"),
    ),
    "solid": (("its right side", "right side"), ("its top", "top"), ("the back side", "far side")),
}


def messages(command: str, vocabulary: Vocabulary) -> list[dict[str, str]]:
    actions = "\n".join(f"- {action}: {_MEANINGS[action]}" for action in vocabulary.actions)
    rules = (
        f"A robot handles a {vocabulary.kind} on a table. Turn each command into one JSON goal.\n"
        f"Actions:\n{actions}\n- none: anything else, an unknown place, or something not to be done\n"
        f"Parts: {', '.join(PARTS[vocabulary.kind])}.\n"
        f"Places: {json.dumps(vocabulary.places, ensure_ascii=False)}.\n"
        "Distances are in metres. Leave out what the command does not say."
    )
    turns = [{"role": "system", "content": rules}]
    for said, goal in _examples(vocabulary):
        if goal["action"] in (*vocabulary.actions, "none"):
            reply = json.dumps(goal, ensure_ascii=False)
            turns += [{"role": "user", "content": said}, {"role": "assistant", "content": reply}]
    return [*turns, {"role": "user", "content": command}]


def _examples(vocabulary: Vocabulary) -> list[tuple[str, dict[str, Any]]]:
    kind, (first, second, third) = vocabulary.kind, _NAMED[vocabulary.kind]
    others = [each for each in vocabulary.places if each not in vocabulary.slots] or vocabulary.places
    place, last, slot = (*others, "")[0], ("", *others)[-1], (*vocabulary.slots, "")[0]
    thing, none = {"solid": "toy"}.get(kind, kind), {"action": "none"}
    return [
        (f"Bring {first[0]} over to the {place}", {"action": "move", "part": first[1], "place": place}),
        (
            "slide it 4 cm to the left",
            {"action": "shift", "part": "all", "direction": "left", "distance": 0.04},
        ),
        (f"Paint the {thing} green", none),
        ("bend it into the letter S", {"action": "shape", "shape": "S"}),
        (f"Please fold the {thing} in two", {"action": "fold"}),
        (f"raise {second[0]} by 30 mm", {"action": "lift", "part": second[1], "distance": 0.03}),
        (f"feed it through the {slot}", {"action": "thread", "place": slot}),
        ("smooth it out", {"action": "flatten"}),
        (f"Rotate the {thing} 30 degrees clockwise", {"action": "turn", "degrees": -30}),
        (f"don't touch the {thing}", none),
        (f"pull {third[0]} towards me", {"action": "shift", "part": third[1], "direction": "near"}),
        (f"I need the {thing} on the {last}", {"action": "move", "part": "all", "place": last}),
        (f"fold {first[0]} onto the opposite one", {"action": "fold", "part": first[1]}),
        ("pull it straight", {"action": "shape", "shape": "line"}),
        ("put it in the washing machine", none),
        (f"pick the {thing} up", {"action": "lift", "part": "all"}),
        *[("fold it into a triangle", {"action": "fold", "diagonal": True})] * (kind == "cloth"),
        ("Could you undo the fold?", {"action": "flatten"}),
        (
            f"push the {thing} 2 inches away from me",
            {"action": "shift", "part": "all", "direction": "far", "distance": 0.0508},
        ),
        ("close it into a ring", {"action": "shape", "shape": "circle"}),
        ("give it a half turn", {"action": "turn", "degrees": 180}),
        ("what time is it?", none),
    ]
