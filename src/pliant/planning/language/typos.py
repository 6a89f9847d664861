"""Mends a slip of the keyboard in a word that the lexicon does not know."""

# Two swapped letters make no other word of these.
_SHORT = (
    "the then and left right fold flip lift turn push pull move half edge rope knot over with marker "
    "corner middle "
    "centre center rotate squash sponge thread circle sleeve spread height through towel cloth cable please"
)
# One letter that is wrong, missing or extra makes no other word of these, but for the `_LOOKALIKES`.
_LONG = (
    "straighten straight flatten compress clockwise anticlockwise counterclockwise lengthwise lengthways "
    "widthwise widthways diagonal diagonally centimetres centimeters millimetres millimeters degrees "
    "towards quarter quarters "
    "without lifting picking grabbing grasping pushing slightly overhand thickness"
)
_LOOKALIKES = (
    "fatten decrees listing lilting packing pecking pricking gasping overland overhang quartet sightly"
)


def mended(word: str) -> str:
    """The known word that was surely meant, or else the `word` itself."""
    if word in _LOOKALIKES.split():
        return word
    found = [each for each in f"{_SHORT} {_LONG}".split() if _is_swap(word, each)]
    found = found or [
        each for each in _LONG.split() if word[:1] == each[0] and _is_one_letter_off(word, each)
    ]
    return found[0] if found else word


def _is_swap(word: str, meant: str) -> bool:
    return any(
        word == meant[:at] + meant[at + 1] + meant[at] + meant[at + 2 :] != meant
        for at in range(len(meant) - 1)
    )


def _is_one_letter_off(word: str, meant: str) -> bool:
    return any(
        word[:at] == meant[:at] and word[at + skipped :] == meant[at + missed :]
        for at in range(len(meant) + 1)
        for skipped, missed in ((1, 1), (0, 1), (1, 0))
    )
