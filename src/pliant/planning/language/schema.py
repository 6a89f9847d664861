"""The schema of commands. Every parser, whether the grammar or a language model, yields valid `Intent`s."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from pliant.errors import InputError

MAX_STEPS = 10
SIDES = ("left", "right", "near", "far")
OPPOSITES = {"left": "right", "right": "left", "near": "far", "far": "near"}
CORNERS = ("near left corner", "near right corner", "far right corner", "far left corner")
SLEEVES = ("left sleeve", "right sleeve")
SHAPES = ("line", "U", "V", "L", "S", "C", "circle")
PARTS = {
    "rope": ("all", *(f"{side} end" for side in SIDES), "middle"),
    "cloth": ("all", "middle", *(f"{side} edge" for side in SIDES), *CORNERS),
    "solid": ("all", "top", "bottom", *(f"{side} side" for side in SIDES)),
}
RANGES = {
    "distance": (1e-3, 5.0),
    "height": (1e-3, 5.0),
    "fraction": (0.05, 0.99),
    "degrees": (-360.0, 360.0),
    "turns": (0.25, 5.0),
}
# What an action does where the command gives no number. Lengths are in metres.
DEFAULTS = {
    "shift": {"distance": 0.1},
    "lift": {"distance": 0.1},
    "turn": {"degrees": 90.0},
    "squash": {"fraction": 0.6},
    "wrap": {"turns": 1.0},
}


class ActionSchema(NamedTuple):
    """The `kinds` of object that an action applies to, its fields, and its `meaning` for a language model."""

    kinds: tuple[str, ...]
    required: tuple[str, ...]
    optional: tuple[str, ...]
    meaning: str


_ANY, _ROPE = tuple(PARTS), ("rope",)
ACTIONS = {
    "move": ActionSchema(_ANY, ("part", "place"), ("keep", "push_only"), "take a part to a named place"),
    "shift": ActionSchema(
        _ANY, ("part", "direction"), ("distance", "keep", "push_only"), "move a part along the table"
    ),
    "lift": ActionSchema(_ANY, ("part",), ("distance", "keep"), "raise a part and hold it there"),
    "lower": ActionSchema(_ANY, (), (), "put down what was lifted"),
    "turn": ActionSchema(_ANY, (), ("degrees", "push_only"), "rotate it on the table; clockwise is negative"),
    "flip": ActionSchema(("cloth", "solid"), (), ("direction",), "turn it upside down"),
    "tip": ActionSchema(("solid",), (), ("direction", "push_only"), "tip it onto its side"),
    "squash": ActionSchema(
        ("solid",),
        (),
        ("height", "distance", "fraction", "push_only"),
        "press it down to a height, by a distance, or to a fraction of its height",
    ),
    "fold": ActionSchema(
        ("rope", "cloth"),
        (),
        ("part", "crease", "to_middle", "thirds", "distance"),
        "fold it once in half, carrying the part; or the part to the middle, or over by a distance; or in "
        "thirds. Quarters are two folds",
    ),
    "flatten": ActionSchema(("cloth",), (), (), "unfold it and spread it out"),
    "hang": ActionSchema(("rope", "cloth"), ("place",), (), "drape it over a bar"),
    "shape": ActionSchema(_ROPE, ("shape",), ("push_only",), "lay it out in a shape"),
    "thread": ActionSchema(_ROPE, ("place",), ("part",), "pass it through a slot, with the part leading"),
    "cross": ActionSchema(_ROPE, (), ("part",), "cross it over itself, with the part on top"),
    "knot": ActionSchema(_ROPE, (), (), "tie an overhand knot"),
    "wrap": ActionSchema(_ROPE, ("place",), ("turns", "sense"), "wind it around a post"),
}
# Of each group of fields, an intent may have only one.
_EXCLUSIVE = (("height", "distance", "fraction"), ("to_middle", "thirds", "distance"))
# Doing one of these twice in a row is doing it once.
_IDEMPOTENT = ("move", "flatten", "hang", "shape", "thread")
_EXAMPLES = {
    "rope": ("make the rope a U", "move the left end 10 cm to the right", "straighten it, then tie a knot"),
    "cloth": ("fold the cloth in half", "fold the left edge to the middle", "spread it out, then flip it"),
    "solid": ("turn it 90 degrees clockwise", "squash it to 2 cm", "move it 10 cm left, then tip it over"),
}


@dataclass(frozen=True)
class Intent:
    """One step of a command: one of the `ACTIONS` with its fields.

    Attributes:
        part: One of the object's `PARTS`, or for a fold one of the `SLEEVES`.
        place: The name of a place.
        direction: One of the `SIDES`.
        shape: One of the `SHAPES`.
        crease: "lengthwise" (along the longer side), "widthwise" or "diagonal".
        to_middle: The part is folded to the middle. With no part, both edges along the `crease` are.
        distance: In metres. For a fold, the flap's width.
        height: In metres.
        fraction: Of the present height.
        degrees: Anticlockwise, seen from above.
        sense: "clockwise" or "anticlockwise", seen from above.
        keep: A part that stays where it is.
        push_only: The object may not be grasped.
    """

    action: str
    part: str | None = None
    place: str | None = None
    direction: str | None = None
    shape: str | None = None
    crease: str | None = None
    to_middle: bool | None = None
    thirds: bool | None = None
    distance: float | None = None
    height: float | None = None
    fraction: float | None = None
    degrees: float | None = None
    turns: float | None = None
    sense: str | None = None
    keep: str | None = None
    push_only: bool | None = None

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def with_defaults(self) -> "Intent":
        has_number = any(key in RANGES for key in self.as_dict())
        defaults: dict[str, Any] = {} if has_number else DEFAULTS.get(self.action, {})
        return replace(self, **defaults)


_FIELDS = [each.name for each in fields(Intent)][1:]


class NotUnderstoodError(InputError):
    """A command cannot be parsed. The message is the reason, to which `Vocabulary.refusal` adds examples."""


@dataclass(frozen=True)
class Vocabulary:
    """The valid commands for one `kind` of object and the named `places`, of which some are `directed`."""

    kind: str
    places: tuple[str, ...] = ()
    directed: tuple[str, ...] = ()

    @property
    def actions(self) -> list[str]:
        return [
            action
            for action, schema in ACTIONS.items()
            if self.kind in schema.kinds and all(self.choices(action, key) for key in schema.required)
        ]

    def choices(self, action: str, key: str) -> tuple[Any, ...]:
        """The values that a field may have; none for a number."""
        parts, is_cloth = PARTS[self.kind], self.kind == "cloth"
        outer = (*(each for each in parts if " " in each), *SLEEVES * is_cloth)
        return {
            "part": outer if action in ("fold", "thread", "cross") else parts,
            "keep": parts[1:],
            "place": self.directed if action in ("thread", "hang") else self.places,
            "direction": SIDES,
            "shape": SHAPES,
            "crease": ("lengthwise", "widthwise", "diagonal") * is_cloth,
            "to_middle": (True,) * is_cloth,
            "thirds": (True,) * is_cloth,
            "sense": ("clockwise", "anticlockwise"),
            "push_only": (True,),
        }.get(key, ())

    def program(self, steps: object) -> list[Intent]:
        """The intents in the decoded JSON list `steps`."""
        if not (isinstance(steps, list) and steps):
            raise NotUnderstoodError("it asks for nothing that is known")
        if len(steps) > MAX_STEPS:
            raise NotUnderstoodError(f"it has over {MAX_STEPS} steps")
        program = [self.validated(steps[0])]
        for intent in map(self.validated, steps[1:]):
            if self.kind == "rope" and intent.action == program[-1].action in ("fold", "cross", "knot"):
                raise NotUnderstoodError(f"it can {intent.action} a rope only once")
            # What is lifted stays held while it is shifted or turned. Any other step puts it down itself.
            is_held = [each.action for each in program if each.action not in ("shift", "turn")][-1:] == [
                "lift"
            ]
            is_repeat = intent == program[-1] and intent.action in _IDEMPOTENT
            if not is_repeat and (is_held or intent.action != "lower"):
                program.append(intent)
        return program

    def validated(self, values: object) -> Intent:
        """The intent in decoded JSON `values`. A field that is null or false counts as left out."""
        if not isinstance(values, Mapping):
            raise NotUnderstoodError("the reply is not a program")
        given = {key: value for key, value in values.items() if value is not None and value is not False}
        action = given.pop("action", None)
        if action not in tuple(ACTIONS):
            raise NotUnderstoodError("it asks for nothing that is known")
        kinds, required, optional, _ = ACTIONS[action]
        if self.kind not in kinds:
            raise NotUnderstoodError(f"it cannot {action} a {self.kind}")
        if "part" not in required and given.get("part") == "all":
            del given["part"]
        for key in (*required, *given):
            if key == "push_only" and key not in optional:
                raise NotUnderstoodError(f"it cannot {action} it by pushing alone")
            if key not in (*required, *optional):
                raise NotUnderstoodError(f"to {action} takes no {key if key in _FIELDS else 'such field'}")
            self._check_field(action, key, given.get(key))
        intent = Intent(action, **given)
        if reason := self._contradiction(intent):
            raise NotUnderstoodError(reason)
        # A corner is always folded along a diagonal.
        return replace(intent, crease=None) if intent.part in CORNERS else intent

    def _check_field(self, action: str, key: str, value: object) -> None:
        if key in RANGES:
            low, high = RANGES[key]
            if isinstance(value, bool) or not (isinstance(value, int | float) and low <= value <= high):
                raise NotUnderstoodError(f"the {key} must be from {low:g} to {high:g}")
            return
        choices = self.choices(action, key)
        if any(value == each and type(value) is type(each) for each in choices):
            return
        if key == "place" and value in self.places:
            raise NotUnderstoodError(f"the {value} has no direction, which is three more numbers")
        if not choices:
            raise NotUnderstoodError(f"to {action} a {self.kind} takes no {key} here")
        raise NotUnderstoodError(f"the {key} must be one of: {', '.join(map(str, choices))}")

    def _contradiction(self, intent: Intent) -> str | None:
        """Why fields that are each valid do not go together, if they do not."""
        given, part = intent.as_dict(), intent.part or ""
        for group in _EXCLUSIVE:
            if len(both := [key for key in group if key in given]) > 1:
                return f"it gives both {both[0]} and {both[1]}"
        if intent.keep and part in ("all", intent.keep):
            return f"the {intent.keep} cannot both move and stay"
        if intent.action != "fold":
            return None
        is_diagonal = intent.crease == "diagonal" or part in CORNERS
        if intent.distance and not (part and self.kind == "cloth"):
            return "a fold by a distance needs a cloth's edge or corner"
        if intent.to_middle and not part and (is_diagonal or not intent.crease):
            return "it does not say what goes to the middle"
        if part in SLEEVES and len(given) > 2:
            return "a sleeve can be folded in, and in no other way"
        if part and intent.crease and (intent.crease == "diagonal") != (part in CORNERS):
            return f"a fold of the {part} is not {intent.crease}"
        return "a fold in thirds cannot be diagonal" if intent.thirds and is_diagonal else None

    def intents(self, numbers: Mapping[str, list[Any]]) -> list[Intent]:
        """Every valid intent whose numeric fields, `keep` and `push_only` are among those in `numbers`."""
        found = set()
        for action in self.actions:
            keys = (*ACTIONS[action].required, *ACTIONS[action].optional)
            options = [
                numbers.get(key, []) if key in (*RANGES, "keep", "push_only") else self.choices(action, key)
                for key in keys
            ]
            for values in itertools.product(*([None, *each] for each in options)):
                try:
                    found.add(self.validated({"action": action, **dict(zip(keys, values, strict=True))}))
                except NotUnderstoodError:
                    continue
        return sorted(found, key=repr)

    def json_schema(self) -> dict[str, Any]:
        """A JSON schema for structured output. Every field is required, and unused ones are null."""
        properties: dict[str, Any] = {"action": {"type": "string", "enum": self.actions}}
        for key in _FIELDS:
            choices = list(dict.fromkeys((*self.choices("move", key), *self.choices("fold", key))))
            if key in RANGES:
                properties[key] = {"type": ["number", "null"]}
            elif choices:
                kind = "boolean" if choices[0] is True else "string"
                properties[key] = {"type": [kind, "null"], "enum": [*choices, None]}
        return _json_object({"steps": {"type": "array", "items": _json_object(properties)}})

    def refusal(self, command: str, reason: object) -> NotUnderstoodError:
        examples = [*_EXAMPLES[self.kind], *(f"move it to the {name}" for name in self.places[:1])]
        listed = "; ".join(f'"{each}"' for each in examples)
        return NotUnderstoodError(f"{command[:200]!r} was not understood: {reason}. Try such as: {listed}.")


def _json_object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
