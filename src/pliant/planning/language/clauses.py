"""Groups a command's phrases into clauses, in the order in which they are to be done."""

import itertools
import re
from collections.abc import Container
from dataclasses import dataclass, field, replace

from pliant.planning.language.phrases import Phrase
from pliant.planning.language.schema import NotUnderstoodError
from pliant.planning.language.words import VERBS

# From the weakest to the strongest. Of several in a row, as in ", and then", the strongest counts.
_JOINTS = ("comma", "and", "stop", "then", "after", "before")
_DESCRIBING_VERB = re.compile(
    r".*\w'(?:s|m|re|ve|ll)|am|is|are|was|were|isn't|aren't|looks(?: like)?|seems|feels|got|came|has|have"
    r"|dropped|finished|washed|took|fell|keeps|landed|will|might|tears|sticks"
)
_SUBJECT = re.compile(r"(?:i|we|these|it's|it'll|that's|print|pattern|logo|label|design)\b")
_USER = re.compile(r"(?:i|we)\b")
_PURPOSE = re.compile(
    r"so (?:that )?(?:(?:\S+ ){1,2}(?:can|could|dries|fits|airs|bakes|takes up|will (?:dry|fit)|don't trip)\b"
    r"|nobody\b|no one\b|it(?:'s| is) (?:ready|easier|out of way))"
)
# A clause with one of these may say how the task is to be done, so it is never a mere remark.
_BINDING = ("length", "angle", "count", "number", "fraction", "crease", "layers", "sense", "request", "keep")
_BINDING += ("push_only", "not")
_DEMANDS = re.compile(
    r"\b(?:where|goal|target|supposed|meant|belongs|allowed|forbidden|fixed|blocking|to be|to go"
    r"|in way|if|unless|when)\b"
)


@dataclass
class Clause:
    """The `phrases` that no rule has consumed yet, and the `joint` that links them to the clause before."""

    phrases: list[Phrase] = field(default_factory=list)
    joint: str = "stop"

    @property
    def text(self) -> str:
        return " ".join(each.text for each in self.phrases)

    @property
    def said(self) -> str:
        """The `text` with its filler, as the user would recognise it."""
        return " ".join(each.said or each.text for each in self.phrases)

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
    remark: Clause | None = None
    for clause, following in itertools.pairwise([*_split(phrases), Clause()]):
        if clause.phrases[0].text in ("is", "are", "did", "does", "what", "what's", "how", "which", "where"):
            raise NotUnderstoodError("it is a question")
        if remark and clause.joint == "and" and not clause.has("request"):
            # "I am going to wash it and fold it", or "it is wet and heavy".
            if _USER.match(remark.text) or remark.has("result"):
                raise NotUnderstoodError(f"it is not clear whether {clause.said!r} is asked for")
            if len(clause.phrases) <= 2 and all(_is_adjective(each) for each in clause.phrases):
                continue
        if _is_remark(clause, following):
            remark = clause
            continue
        found.append(
            replace(clause, joint=max(clause.joint, "stop", key=_JOINTS.index)) if remark else clause
        )
        remark = None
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


def _is_adjective(phrase: Phrase) -> bool:
    return phrase.tag in ("unknown", "particle") and not phrase.text.endswith("ly")


def _is_remark(clause: Clause, following: Clause) -> bool:
    """Whether it only describes how things are now, or what the user will do."""
    first, text = clause.phrases[0], clause.text
    if first.tag == "result":
        return bool(_PURPOSE.match(text)) and not clause.has(
            "place", "length", "angle", "count", "crease", "sense"
        )
    # "I need to see underneath, so lift it".
    is_own_plan = re.fullmatch(r"(?:i|we)\S*(?: (?!you)\w+)+ to", first.text) and following.has("result")
    rest = Clause(clause.phrases[bool(is_own_plan) :])
    if rest.has(*_BINDING) or _DEMANDS.search(text) or clause.joint in ("after", "before"):
        return False
    # A request may follow with no comma, as in "it is crumpled flatten it".
    for index, (verb, noun) in enumerate(itertools.pairwise(clause.phrases)):
        is_order = verb.tag in VERBS and not verb.text.endswith(("ed", "ing")) and not noun.preposition
        if is_order and noun.tag in ("object", "pronoun", "part") and not (_USER.match(text) and index <= 2):
            return False
    verbs = [
        each for each in clause.phrases[:4] if each.tag != "object" and _DESCRIBING_VERB.fullmatch(each.text)
    ]
    is_about_object = first.tag in ("object", "pronoun", "part", "described") or _SUBJECT.match(text)
    is_about_object = is_about_object or (text.startswith("there") and clause.has("wrinkles", "fold", "bend"))
    # "Guests are coming, so fold it".
    is_reason = first.tag == "unknown" and following.has(*VERBS) and not clause.has("place", "side", "part")
    return bool(first.tag == "because" or is_own_plan or (verbs and (is_about_object or is_reason)))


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
        elif any(each.has(*VERBS) for each in found) and (
            is_first or (clause.joint == "after" and not opens_sentence)
        ):
            if (
                following == "and"
                or len(found) > 1
                or (following == "comma" and clauses[index + 1].has(*VERBS))
            ):
                raise NotUnderstoodError("the order of its steps is not clear")
            found = [clause, replace(found[0], joint="then"), *found[1:]]
        else:
            if postponed and found and clause.joint in ("stop", "then"):
                found, postponed = found + postponed, []
            found.append(clause)
    return found + postponed
