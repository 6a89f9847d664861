"""Few-shot examples for a language model: commands with their programs, retrieved by similarity."""

import functools
import itertools
import math
import re
from collections import Counter

from pliant.planning.language.grammar import parse
from pliant.planning.language.schema import Intent, NotUnderstoodError, Vocabulary

Example = tuple[str, list[Intent]]

_NOUNS = {
    "rope": "rope cable cord string",
    "cloth": "towel cloth napkin shirt",
    "solid": "block dough toy sponge",
}
_PARTS = {
    "rope": "the right tip; the end closest to me; its centre; the left end; the back end",
    "cloth": "the right side; the top left corner; the front hem; the bottom right corner; the back edge",
    "solid": "its right side; its top; the left face",
}
# The grammar labels these, so a model is taught the same meanings. The first of each group is always shown.
_COMMANDS = (
    "move {it} to {place}; bring {part} over to {place}; I need {it} on {place}; {part} to {place}; "
    "pick {it} up and put it in {place}; grab {part} and place it on {place}; drop it into {place}; "
    "get it onto {place} without lifting it",
    "slide it 4 cm to the left; nudge {it} a bit to the right; drag {part} 60 mm to the right; "
    "pull {part} towards me; bring {it} 12 cm closer; push {it} 2 inches away from me; move {part} back",
    "raise {part} by 30 mm; pick {it} up; hold {part} up in the air; hoist the whole thing; "
    "lift it by {part}",
    "set it back down; lower it again",
    "spin it 30 degrees clockwise; give it a half turn; turn it to the left; twist it counterclockwise",
    "turn {it} over; flip it from left to right; turn it upside down; flip {it} towards me",
    "knock {it} over; lay it on its side; topple it to the right",
    "press {it} down until it is 2 cm thick; squish it; compress it by 5 mm; squash it to half its height",
    "double {it} over; fold {part} onto the opposite one; fold it in half from right to left; "
    "fold it into a triangle; fold {it} the long way; fold it so the short edges meet; fold it in quarters; "
    "fold {it} into three; bring {part} to the centre; fold both sides in to the middle; "
    "tuck the sleeves in; fold all the corners to the centre; fold the bottom edge up by 3 cm; fold it twice",
    "smooth it out; unfold {it}; get rid of the wrinkles; pull it straight; lay {it} out flat",
    "drape {it} across {bar}; hang it up on {bar}",
    "make {it} a U; curve it like a horseshoe; form a V; I'd like an L; bend it into the letter S; "
    "curl it into an arc; close it into a ring",
    "feed it through {bar}; pass {part} through {bar}",
    "cross it over itself; lay the left end over the right end",
    "put a knot in {it}; tie an overhand knot",
    "wind {it} round {place}; loop it twice around {place}, clockwise",
    "lift it 5 cm, then turn it around and put it down; before you move it left, turn it 45 degrees",
)
_IMPOSSIBLE = (
    "paint {it} green; put it in the washing machine; what time is it?; cut {it} in two; tie {it} in a bow; "
    "move {it} to the yellow crate; make a star shape; roll it up; throw it away; leave {it} alone"
)


def examples(command: str, vocabulary: Vocabulary, count: int) -> list[Example]:
    """One fixed example of each group, then the `count` most like the command, the most similar last."""
    groups = _labelled(vocabulary)
    known = [example for group in groups for example in group]
    document_frequency = Counter(stem for text, _ in known for stem in _stems(text))

    def similarity(example: Example) -> float:
        """The cosine similarity of IDF-weighted word stems, up to the command's own norm."""
        weights = {
            stem: math.log(len(known) / document_frequency[stem]) ** 2 for stem in sorted(_stems(example[0]))
        }
        return sum(weights[stem] for stem in weights if stem in stems) / math.sqrt(sum(weights.values()))

    stems = _stems(command)
    similar = [each for group in groups for each in group if similarity(each)]
    return [group[0] for group in groups] + sorted(similar, key=similarity)[-count:]


@functools.lru_cache(maxsize=8)
def _labelled(vocabulary: Vocabulary) -> list[list[Example]]:
    """The groups of commands that suit the vocabulary, with its nouns, parts and places in rotation."""
    words = {
        "it": [f"the {each}" for each in _NOUNS[vocabulary.kind].split()],
        "part": _PARTS[vocabulary.kind].split("; "),
        "place": [f"the {each}" for each in vocabulary.places or ("?",)],
        "bar": [f"the {each}" for each in vocabulary.directed or ("?",)],
    }
    cycles = {key: itertools.cycle(each) for key, each in words.items()}
    groups: list[list[Example]] = []
    for templates in (*_COMMANDS, _IMPOSSIBLE):
        groups.append([])
        for template in templates.split("; "):
            text = re.sub(r"\{(\w+)\}", lambda match: next(cycles[match[1]]), template)
            try:
                groups[-1].append((text, [] if templates is _IMPOSSIBLE else parse(text, vocabulary)))
            except NotUnderstoodError:
                continue
    return [each for each in groups if each]


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[^\W\d]+", text.casefold())}
