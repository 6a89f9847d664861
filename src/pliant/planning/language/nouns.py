"""The words for the object, its sides and its parts, as regular expressions over normalised text."""

import re

from pliant.planning.language.schema import CORNERS, SIDES, SLEEVES

OBJECT_NOUNS = {
    "rope": "rope cable cord string wire hose lace shoelace bootlace twine yarn wool tube tubing chain "
    "strap ribbon belt leash lanyard bungee paracord noodle shoestring clothesline drawstring flex "
    "hosepipe tether strand sash braid "
    "charger necklace garland tinsel webbing catheter suture",
    "cloth": "cloth towel fabric sheet shirt napkin rag blanket tshirt tee tablecloth dishcloth washcloth "
    "dishtowel teatowel handkerchief hanky hankie scarf pillowcase bandana bandanna garment laundry "
    "sweater jumper flannel linen bedsheet serviette placemat mat material textile jersey blouse ribbon "
    "dishrag facecloth pillowslip quilt duvet curtain tarp flag bib apron shawl felt hoodie muslin duster "
    "blankie swaddle nappy sweatshirt vest polo cardigan "
    "onesie swatch gauze rug runner chamois washrag kerchief sarong banner",
    "solid": "toy block dough sponge cube foam plush plushie plushy teddy bear animal solid clay putty "
    "playdough doh plasticine ball lump blob loaf cushion pillow box brick eraser tofu jelly "
    "pastry doll dolly bunny rabbit sloth piece gel silicone rubber penguin monkey lion pig frog "
    "octopus stuffie stuffy puppy kitten kitty unicorn panda turtle mochi bread cake duck duckie "
    "ducky dog doggy cat elephant dinosaur dino marshmallow bun playdoh giraffe zebra tiger fox "
    "owl whale shark dolphin sheep lamb cow horse pony mouse hippo koala dragon hedgehog seal "
    "piggy llama "
    "slime fondant marzipan beanbag squishy squishmallow sourdough loofah scourer phantom guy fella",
}
# These have other meanings too, and name the object only after a determiner.
_AMBIGUOUS_NOUNS = {
    "rope": "lead|thread|(?:washing|clothes|fishing) line",
    "cloth": "washing|throw",
    "solid": "pad",
}
# These nouns may lack an article.
_COMPOUND = r"(?:t|tee|tea|dish|hand|bath|play|soft|stuffed|table|pillow|wash|face)"
TABLE = (
    r"(?:the )?(?:table ?(?:top|surface|plane)?|ground|surface|bench|work ?(?:surface|bench|space|top)|desk"
    r"|counter|board)"
)
PRONOUN = r"it|them|they|this|that|this one"
USER = (
    r"(?:me|yours truly|us|myself|my body|where i(?:'m| am) (?:standing|sitting)"
    r"|the (?:user|operator))"
)
# The robot may stand anywhere, so its left is not the user's.
YOUR = r"your(?! (?:own )?(?:left|right|front|back|rear|near|far|side|way|direction|end))"
SIDE_WORDS = {
    "left": r"left(?:most| most| hand)?",
    "right": r"right(?:most| most| hand)?",
    "near": r"near(?:er|est)?|close(?:r|st)?|front(?:most)?|bottom|lower",
    "far": r"far(?: away)?|f[au]rthe(?:r|st)|back|rear|top(?:most)?|upper|distant",
}
_SIDE = f"(?:{'|'.join(SIDE_WORDS.values())})"
_PIECE = (
    r"(?:end ?point|end|extremity|tip|tail|edge|side|hem|border|margin|corner|half|face|sleeve|arm|part"
    r"|portion)"
)
_WHERE = (
    r"(?: (?:that's|that is|which is|is))?"
    rf"(?: (?:on|at|in) (?:the|my) {_SIDE}(?: {_SIDE})?(?: side)?(?! (?:edge|corner))"
    rf"| (?:nearest|closest|nearer|closer|f[au]rthest)(?: away)?(?:(?: to| from)? {USER})?"
    rf"| (?:near|facing|next to|f[au]rther from) {USER})"
)
MIDDLE = (
    r"(?:very |exact )?(?:middle|cent(?:er|re)|mid ?(?:point|line)|mid|ctr|centroid|halfway point)"
    r"(?: ?(?:line|point|section))?"
)
_PART_NOUNS = {"rope": "end", "cloth": "edge", "solid": "side"}


# A word between "the" and the object's noun only describes the one object, unless it is one of these.
_NO_ADJECTIVE = (
    rf"(?:{_SIDE}|{_PIECE}s?|{MIDDLE}|other|second|next|same|one|two|the|and|then|of|to|on|onto|in|into|over"
    r"|with|from|so|is|an?|it|\w*(?:wise|ways)|way|diagonal|fold|knot|inside|outside|under\w*|not?|never"
    r"|once|twice"
    r"|thrice|three|four|again|up|down|away|flat|without|except|but|or|if)\b"
)


def object_pattern(kind: str) -> str:
    noun = "|".join(
        [*OBJECT_NOUNS[kind].split(), "thing", "object", "item", "sample", "specimen", "workpiece"]
    )
    adjectives = rf"(?:(?!{_NO_ADJECTIVE}|(?:{noun}) )[a-z]+ ){{0,3}}"
    # "My son's old towel".
    whose = r"(?:the |my |our )?(?:little )?(?!(?:it|that|let|there|here|what)')[a-z]+'s"
    determiner = rf"(?:the|this|my|our|your|(?<!so )(?<!after )that|{whose}) {adjectives}"
    amount = r"(?:(?:piece|bit|length|lump|ball|block|blob|chunk|sheet|slab|mound) of (?:[a-z]+ )?)?"
    owner = rf"(?:'s(?= (?:height|thickness))|'?s(?= (?:two )?(?:{_SIDE}|{_PIECE}|{MIDDLE})))?"
    # Many patterns hold this one, so each copy of the nouns adds to the time to compile them.
    return (
        rf"(?:the|this|that|my|our) (?:(?!{_SIDE}|{_PIECE}|rope|cable|cord|string)[a-z']+ )?"
        rf"(?:{_AMBIGUOUS_NOUNS[kind]})(?! end\b)"
        rf"|(?:{determiner}|whole )?{amount}(?:{_COMPOUND} )?(?: ?\b(?:{noun})){{1,3}}"
        rf"(?:s(?= folded))?{owner}|everything|all of it|it all(?! the way)|the lot"
        r"|the (?:whole )?(?:result|bundle|stack|packet|parcel)"
    )


def part_pattern(kind: str) -> str:
    """Matches a phrase that names one part or several."""
    sides, count = (
        rf"{_SIDE}(?: {_SIDE})?",
        r"(?:(?:all|both|each)(?: of)? )?(?:the |its )?(?:two |four |4 )?",
    )
    owner = rf"(?: of (?:it|{object_pattern(kind)}))?"
    nounless = r"|(?:top|bottom|upper|lower|the (?:near|far|front|back)) (?:left|right)" * (kind == "cloth")
    # "The left end to the post, and the right to the tray".
    nounless += rf"|the {_SIDE}(?= (?:to|on|onto|at|in|into) (?:the )?place#)|(?<=not )the {_SIDE}(?= ,)"
    bare = r"|(?:top|bottom|base)(?: surface)?" * (kind == "solid")
    # After a bare piece, "on the left" says which one. After "left end" it says where that goes.
    return (
        rf"(?!(?:the )?{_SIDE} (?:side|edge) of {TABLE})"
        rf"(?:{count}(?:{sides} and (?:the )?)?{sides} (?:two )?(?:{_PIECE}s?|ones?|halves){owner}"
        rf"(?: (?:nearest|closest)(?: to)? {USER})?"
        rf"|(?:the |whichever )?(?:{_PIECE}|one){owner}(?:{_WHERE}){{1,2}}"
        rf"{nounless}|(?:diagonally )?(?:other|opposite)(?: {_PIECE}| one)?{owner}"
        rf"|(?:an?|one|the|its|either|any) (?:free |loose )?(?!half){_PIECE}{owner}"
        rf"|{count}(?:outer |side )?{_PIECE}s{owner}|(?:each|every) {_PIECE}{owner}"
        rf"|(?:{MIDDLE}{bare}){owner})"
    )


def sides_in(text: str) -> list[str]:
    """The sides that `text` names, each once, near and far before left and right."""
    found = [side for side, words in SIDE_WORDS.items() if re.search(rf"\b(?:{words})\b", text)]
    found += ["near"] * bool(re.search(r"facing|next to", text))
    return sorted(set(found), key=lambda side: (side in ("left", "right"), side))


def part_names(text: str, kind: str) -> tuple[str, ...]:
    """The parts in a match of `part_pattern`.

    Besides the schema's names there are "other", "any", "any corner" and "any sleeve".
    """
    if re.search(rf"\b{MIDDLE}\b", text):
        return ("all" if kind == "solid" else "middle",)
    if re.search(r"\b(?:other|opposite)\b", text):
        return ("other",)
    if kind == "solid" and (level := re.search(r"\b(?:top|upper|(bottom|base|lower))\b", text)):
        return (" ".join(["bottom" if level[1] else "top", *sides_in(text.replace(level[0], ""))]),)
    piece = "corner" if "corner" in text else "sleeve" if re.search(r"sleeve|\barms?\b", text) else None
    noun, sides = piece or _PART_NOUNS[kind], sides_in(text)
    is_plural = re.search(rf"\b(?:{_PIECE}s|each|every)\b", text)
    if " and " in text:
        return tuple(" ".join([*sides_in(each), noun]) for each in text.split(" and "))
    if is_plural and piece == "corner":
        return tuple(each for each in CORNERS if set(sides) <= set(each.split()))
    if is_plural and not sides:
        count = 4 if re.search(r"\b(?:all|four|4|every)\b", text) else 2
        return SLEEVES if piece else tuple(f"{side} {noun}" for side in SIDES[:count])
    if not sides:
        return (f"any {piece}" if piece else "any",)
    return (" ".join([*sides, "corner" if len(sides) == 2 and kind == "cloth" else noun]),)
