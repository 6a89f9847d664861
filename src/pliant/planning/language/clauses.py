"""Groups a command's phrases into clauses, in the order in which they are to be done."""

import re
from collections.abc import Container
from dataclasses import dataclass, field, replace

from pliant.planning.language.lexicon import INFINITIVES
from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import NotUnderstoodError

# From the weakest to the strongest. Of several in a row, as in ", and then", the strongest counts.
_JOINTS = ("comma", "and", "stop", "then", "after", "before")
_DESCRIPTION = re.compile(
    r"(?:\S+ ){0,5}?(?:\w+'(?:s|m|re|ve)(?= )|am|is|are|was|were|isn't|aren't|looks|seems|got|came|has|have"
    r"|dropped|finished|washed)\b"
)
_PURPOSE = re.compile(
    r"so (?:that )?(?:(?:i|we|you|nobody|someone)\b|(?:\S+ ){1,2}(?:can|dries|fits|takes up|will (?:dry|fit))\b"
    r"|it's (?:ready|easier|out of (?:the )?way))"
)
# A clause with one of these may say how the task is to be done, so it is never a mere remark.
_BINDING = ("length", "angle", "count", "number", "fraction", "crease", "layers", "sense", "request", "keep")
_BINDING += ("push_only", "not")
_DEMANDS = re.compile(r"\b(?:where|goal|target|supposed|meant|belongs|allowed|forbidden|fixed|to be|to go)\b")


@dataclass
class Clause:
    """The `phrases` that no rule has consumed yet, and the `joint` that links them to the clause before."""

    phrases: list[Phrase] = field(default_factory=list)
    joint: str = "stop"

    @property
    def text(self) -> str:
        return " ".join(each.text for each in self.phrases)

    def has(self, *tags: str) -> bool:
        return any(each.tag in tags for each in self.phrases)

    def copy(self) -> "Clause":
        return replace(self, phrases=list(self.phrases))

    def take(
        self, tag: str, *prepositions: str | None, values: Container[object] | None = None
    ) -> Phrase | None:
        """Consume the first phrase with the `tag`, one of the `prepositions` and one of the `values`."""
        for phrase in self.phrases:
            is_governed = phrase.preposition in (prepositions or (None,))
            if phrase.tag == tag and is_governed and (values is None or phrase.value in values):
                self.phrases.remove(phrase)
                return phrase
        return None

    def accept(self, *tags: str) -> bool:
        """Consume every phrase with one of the `tags` and no preposition. True if there was any."""
        count = len(self.phrases)
        self.phrases = [each for each in self.phrases if each.tag not in tags or each.preposition]
        return len(self.phrases) < count

    def accept_particles(self, *values: str) -> bool:
        """As `accept`, for words such as "up" and "over"."""
        count = len(self.phrases)
        self.phrases = [
            each
            for each in self.phrases
            if not (each.tag in ("particle", "side") and each.value in values and not each.preposition)
        ]
        return len(self.phrases) < count


def clauses_of(phrases: list[Phrase]) -> list[Clause]:
    """The clauses that ask for something or forbid it, without remarks on the situation or the purpose."""
    found: list[Clause] = []
    follows_remark = False
    for clause in _split(phrases):
        if (first := clause.phrases[0]).tag in ("copula", "unknown") and first.text in ("is", "are", "did"):
            raise NotUnderstoodError("it is a question")
        is_remark = _is_remark(clause, follows_remark)
        if not is_remark:
            if follows_remark:
                clause.joint = max(clause.joint, "stop", key=_JOINTS.index)
            found.append(clause)
        follows_remark = is_remark
    return _in_order_of_time(found)


def _split(phrases: list[Phrase]) -> list[Clause]:
    clauses = [Clause()]
    for phrase in phrases:
        if phrase.tag in ("break", "not", "result", "because"):
            joint = phrase.value if phrase.tag == "break" else "comma"
            if clauses[-1].phrases:
                clauses.append(Clause(joint=joint))
            clauses[-1].joint = max(clauses[-1].joint, joint, key=_JOINTS.index)
        if phrase.tag != "break":
            clauses[-1].phrases.append(phrase)
    return [each for each in clauses if each.phrases]


def _is_remark(clause: Clause, follows_remark: bool) -> bool:
    """Whether it only describes how things are now, or what the user will do next."""
    first, text = clause.phrases[0], clause.text
    if first.tag == "result":
        return bool(_PURPOSE.match(text)) and not clause.has("place", "length", "angle")
    if clause.has(*_BINDING) or _DEMANDS.search(text) or clause.joint in ("after", "before"):
        return False
    if any(each.text in (*INFINITIVES, "put", "flatten", "straighten") for each in clause.phrases):
        return False
    has_subject = first.tag in ("object", "pronoun", "part") or re.match(r"(?:i|we|there|\w+'s)\b", text)
    # The second adjective of "it is wet and heavy".
    is_adjective = follows_remark and clause.joint == "and" and text.count(" ") < 2 and first.tag == "unknown"
    return first.tag == "because" or is_adjective or bool(has_subject and _DESCRIPTION.match(text))


def _in_order_of_time(clauses: list[Clause]) -> list[Clause]:
    """Reorders "A after B", "before B, A" and "A, but first B"."""
    found: list[Clause] = []
    postponed: list[Clause] = []
    for index, clause in enumerate(clauses):
        following = clauses[index + 1].joint if index + 1 < len(clauses) else None
        opens_sentence = following == "comma" and (not found or clause.joint == "after")
        is_first = clause.accept("first")
        if not clause.phrases:
            if following and found:
                clauses[index + 1].phrases.append(Phrase("first", None, "first"))
        elif clause.joint == "before" and opens_sentence:
            postponed.append(replace(clause, joint="then"))
        elif found and (is_first or (clause.joint == "after" and not opens_sentence)):
            if following in ("comma", "and") or (len(found) > 1 and not is_first):
                raise NotUnderstoodError("the order of its steps is not clear")
            found = [clause, replace(found[0], joint="then"), *found[1:]]
        else:
            if postponed and found and clause.joint in ("stop", "then"):
                found, postponed = found + postponed, []
            found.append(clause)
    return found + postponed
