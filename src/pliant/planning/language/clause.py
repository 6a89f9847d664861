"""A clause, which the grammar's rules consume phrase by phrase."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from pliant.planning.language.phrases import Phrase
from pliant.planning.language.words import VERBS


@dataclass
class Clause:
    """The `phrases` that no rule has consumed yet, and the `joint` that links them to the clause before.

    One that `follows_colon` may spell that clause out.
    """

    phrases: list[Phrase] = field(default_factory=list)
    joint: str = "stop"
    follows_colon: bool = False

    @property
    def text(self) -> str:
        return " ".join(each.text for each in self.phrases)

    @property
    def said(self) -> str:
        """The `text` with its filler, as the user would recognise it."""
        return " ".join(each.said or each.text for each in self.phrases)

    @property
    def verbs(self) -> str:
        """The verbs as they were said, for where a tag is too coarse."""
        return " ".join(each.text for each in self.phrases if each.tag in VERBS)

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
