"""Commands as text: what the grammar reads and refuses, and what a model's program is checked for."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pliant
from pliant.planning.language.command import understand
from pliant.planning.language.examples import examples
from pliant.planning.language.paraphrases import candidate_lines, steps_of
from pliant.planning.language.schema import PARTS, Vocabulary
from pliant.planning.language.wording import wording

PLACES, DIRECTED = ("red marker", "green bin", "post", "slot", "bar"), ("slot", "bar")
# Each line is a command and its steps in their plain wording.
READ = {
    "cloth": """
fold the cloth in half | fold it in half
Fold it lengthways, then crosswise. | fold it in half lengthwise; fold it in half widthwise
fold it in thirds | fold it in thirds
Fold the towel into thirds, left side first | fold the left edge in thirds
fold it twice | fold it in half; fold it in half
Fold the fluffy towel into quarters, please. | fold it in half; fold it in half
fold both sides to the middle | fold the left edge to the middle; fold the right edge to the middle
far edge to the centre, then the near one | fold the far edge to the middle; fold the near edge to the middle
Sleeves in, then bottom to top | fold the left sleeve in; fold the right sleeve in; fold the near edge over
Please fold the napkin corner to corner so it makes a triangle. | fold it in half diagonally
Take the far left corner and lay it on top of the near right one. | fold the far left corner over
bring the two left corners to the right corners | fold the left edge over
fold it so that the short edges meet | fold it in half widthwise
fold it towards me | fold the far edge over
fold the top edge down 3cm | fold the far edge over by 3 cm
fold it lengthwise, not widthwise | fold it in half lengthwise
Turn the towel over so the other side faces up. | flip it over
move it 10 cm right and then fold it | move it right by 10 cm; fold it in half
The towel is wet, so drape it over the bar to dry. | hang it over the bar
Before you fold the towel, smooth it out. | spread it out; fold it in half
Put it in the green bin, but fold it first | fold it in half; move it to the green bin
1. flatten 2. flip | spread it out; flip it over
It's folded right now and I want it flat | spread it out
it's too far left, move it right | move it right
don't turn it, slide it left | move it left
raise the edge closest to me by 2 inches | lift the near edge by 5.08 cm
Would you mind lifting the rear edge of the fabric so I can look underneath? | lift the far edge
We need the other face of the cloth up. Turn it over. | flip it over
Flip it. Once it's flipped, fold it. | flip it over; fold it in half
Fold it in half. Bring the left edge to the right edge. | fold the left edge over
fold towel, lengthwise crease | fold it in half lengthwise
Fold it into quarters, lengthwise first. | fold it in half lengthwise; fold it in half
Fold the sleeves in: first the right, then the left. | fold the right sleeve in; fold the left sleeve in
Put it in the bin, but fold the left edge over first | fold the left edge over; move it to the green bin
Flip it from the left side to the right side. | flip it over to the right
Right, be a dear and fold the baby's muslin, love. | fold it in half
its all crumpled flaten it | spread it out
Folding demo: fold it lengthwise so it's narrower, for my daughter | fold it in half lengthwise
I need to see underneath, so lift it. It's damp. | lift it
spread it out so I can iron it | spread it out
put it over the bar so it hangs down on both sides | hang it over the bar
move it left, out of the way | move it left
spread it out completely, then gently slide it left | spread it out; move it left
""",
    "rope": """
make the rope a U | shape it into a U
can u make it an s curve | shape it into an S
let's straighten it, then tie a knot | straighten it; tie a knot
Take the end closest to me and put it on the red mark | move the near end to the red marker
left end to post, right end to the bin | move the left end to the post; move the right end to the green bin
pull the left end to the right | move the left end right
Lift the left end two and a half cm, then move it away | lift the left end by 2.5 cm; move the left end away
leave the left end alone and raise the right end | lift the right end and keep the left end still
put the rope through the SLOT | thread it through the slot
Double the rope over by bringing its left end to its right end. | fold the left end over
cross the ends | cross the ends
pass the left end under the right end | cross the right end over
Wind the cable twice round the post, clockwise. | wrap it around the post clockwise twice
push it into a V without lifting it | shape it into a V without lifting it
For this trial I need an S configuration, pushing only. | shape it into an S without lifting it
Make a U and turn the U around | shape it into a U; rotate it 180 degrees anticlockwise
far end up, back down, then that end to the post | lift the far end; put it down; move the far end to the post
Move the right end, not the left, to the post. | move the right end to the post
Hold the middle up while I wipe the table, then let it down. | lift the middle; put it down
Fold the rope back on itself. | fold it in half
""",
    "solid": """
flatten the dough | squash it
Press the dough down until it's 15 mm thick. | squash it to 1.5 cm
press it lightly | squash it to 85% of its height
press it firmly to 2 cm | squash it to 2 cm
compress the sponge by 30% | squash it to 70% of its height
knock the block over to the left | tip it onto its side to the left
push it twenty-five mm towards me | move it towards me by 2.5 cm
nudge it a bit to the right and then move it back | move it right by 3 cm; move it left by 3 cm
move it 5 cm left and 3 cm away | move it left by 5 cm; move it away by 3 cm
pick the toy up and put it in the green bin | move it to the green bin
from the green bin to the red marker | move it to the red marker
Don't lift it, just push it to the red marker. | move it to the red marker without lifting it
turn it 30 degrees clockwise, to the right | rotate it 30 degrees clockwise
an eighth of a turn to the left | rotate it 45 degrees anticlockwise
Spin the teddy around by a hundred and twenty degrees. | rotate it 120 degrees anticlockwise
lift it, turn it round and set it back down | lift it; rotate it 180 degrees anticlockwise; put it down
Take it to the post, sorry, I mean the red marker. | move it to the red marker
It needs to be 2 cm thick. Press it down. | squash it to 2 cm
Press it until it is 2 cm. | squash it to 2 cm
Take 5 mm off the sponge's height. | squash it by 0.5 cm
Grip check: lift it off the table. | lift it
Pick him up and set him down 10 cm to the left. | move it left by 10 cm
turn it 30 degrees cw, then 15 more | rotate it 30 degrees clockwise; rotate it 15 degrees clockwise
""",
}
CASES = [(kind, *line.split(" | ")) for kind, lines in READ.items() for line in lines.strip().splitlines()]


def read(kind, command, model=None):
    return understand(command, Vocabulary(kind, PLACES, DIRECTED), model)


def replying(*steps):
    return lambda *_: json.dumps({"steps": steps})


@pytest.mark.parametrize(("kind", "command", "steps"), CASES, ids=[each[1] for each in CASES])
def test_the_grammar_reads(kind, command, steps):
    assert "; ".join(map(wording, read(kind, command))) == steps


@pytest.mark.parametrize(
    ("kind", "command", "reason"),
    [
        ("rope", "", "empty"),
        ("rope", "x" * 501, "over 500"),
        ("rope", "is it straight?", "question"),
        ("rope", "move it to the sink", "'sink'"),
        ("rope", "move it 5 left", "'5'"),
        ("rope", "move it slowly to the post", "'slowly'"),
        ("rope", "move it to the left of the red marker", "red marker"),
        ("rope", "move it away from the red marker", "red marker"),
        ("rope", "move it to the post without touching the green bin", "cannot rule out"),
        ("rope", "lift it. No, don't lift it", "'no' takes back"),
        ("rope", "lift it 900 m", "distance must be"),
        ("rope", "move the end to the red marker", "does not say which"),
        ("rope", "put it through the red marker", "no direction"),
        ("rope", "tie a double knot", "'a double'"),
        ("rope", "fold it twice", "only once"),
        ("rope", "fold it lengthwise", "no crease"),
        ("cloth", "fold it horizontally", "'horizontally'"),
        ("cloth", "fold the left edge under", "'under'"),
        ("cloth", "fold the left edge to the far edge", "far edge"),
        ("cloth", "fold it without lifting it", "by pushing alone"),
        ("cloth", "fold the towel and the shirt", "second object"),
        ("cloth", "spread it out on the blanket", "blanket"),
        ("cloth", "if it is flat, fold it", "'if'"),
        ("cloth", "don't turn it and fold it", "not clear"),
        ("cloth", "move it left, don't lift the left edge", "cannot rule out"),
        ("cloth", "I'm going to wash it and fold it, so spread it out", "not clear"),
        ("solid", "fold the dough", "'fold'"),
        ("solid", "turn it 20 times", "'20 times'"),
        ("solid", "stand the teddy up", "'up'"),
        ("solid", "push it off the table", "off the table"),
        ("solid", "move it left and then right, 5 cm each", "'each'"),
        ("solid", "put the sponge in the bin and the teddy on the post", "second object"),
        ("cloth", "I need it washed. Put it in the bin.", "'washed'"),
        ("cloth", "hang it on the bar and dry it", "'dry'"),
        ("cloth", "clean the towel, then fold it", "'clean'"),
        ("rope", "pull the left end right while I steady the other end", "'steady'"),
        ("rope", "tie a knot and tie one more", "tie"),
        ("cloth", "fold it so it's narrower", "'narrower'"),
        ("solid", "Firmly, press it", "'firmly'.*give an amount"),
        ("solid", "flatten the dough completely", "'completely'"),
        ("solid", "press it so it's completely flat", "'completely'"),
        ("solid", "move it all the way left", "'all the way'"),
        ("rope", "wrap it snugly round the post", "'snugly'"),
        ("cloth", "fold it in half. It's a lengthwise fold.", "not clear"),
        ("cloth", "it's folded lengthwise, spread it out", "not clear"),
        ("cloth", "triangle: fold it in half", "further step"),
        ("cloth", "fold it into a triangle: fold it in half", "further step"),
        ("cloth", "turn it over and back", "'back'"),
        ("cloth", "turn it over and over", "'over'"),
        ("cloth", "move it 5 cm left and back 5 cm", "'back'"),
        ("rope", "figure eight: tie a knot", "'figure'"),
        ("rope", "mirrored run: move it left", "'mirrored'"),
        ("rope", "tie a knot for a noose", "'noose'"),
        ("rope", "tie a knot so we get a noose", "'noose'"),
        ("rope", "tie a knot. It's a bowline.", "bowline"),
        ("rope", "I want it braided, so pick it up", "'braided'"),
        ("rope", "move it towards you", "'towards you'"),
        ("rope", "move it to your right", "'your'"),
        ("rope", "make a wide U", "'wide'"),
        ("cloth", "check it, then fold it", "'check'"),
        ("cloth", "move it left so it hangs down", "cannot obey"),
        ("cloth", "fold it, out of the way", "way"),
        ("cloth", "it's a mess before the mirrored one, spread it out", "'mirrored'"),
    ],
)
def test_a_refusal_says_why_and_gives_examples(kind, command, reason):
    with pytest.raises(pliant.InputError, match=f"was not understood: .*{reason}.*Try such as"):
        read(kind, command)


@pytest.mark.parametrize("word", ["zorbly", "lengthwise", "twice", "7 cm"])
def test_no_word_is_dropped_wherever_it_stands(word):
    command = "spread it out, fold left over right, then turn it over and drag it to the post"
    words, plain = command.split(), read("cloth", command)
    for index in range(len(words) + 1):
        try:
            program = read("cloth", " ".join([*words[:index], word, *words[index:]]))
        except pliant.InputError:
            continue
        assert program != plain and word != "zorbly"


@pytest.mark.parametrize(
    "aside",
    [
        "it's {}",
        "it isn't {} yet",
        "I'd rather it was {}",
        "the customer's order is {}",
        "so I can see it {}",
        "so it dries {}",
        "to check that it's {}",
    ],
)
@pytest.mark.parametrize("state", ["mirrored", "folded", "upside down", "crumpled", "rotated", "up"])
def test_no_request_is_dropped_with_a_remark_or_a_purpose(aside, state):
    aside = aside.format(state)
    command = f"move it left {aside}" if aside.startswith(("so", "to")) else f"{aside}, move it left"
    with pytest.raises(pliant.InputError, match=f"was not understood: .*{state}.*Try such as"):
        read("cloth", command)


@pytest.mark.parametrize(
    ("aside", "dealt_with", "ignored"),
    [
        ("it's upside down", "flip it", "fold it"),
        ("it's crumpled", "spread it out", "lift it"),
        ("it's too far left", "move it right", "move it away"),
        ("it's 5 cm too far left", "move it 5 cm right", "move it right"),
        ("it's for the green bin", "put it in the green bin", "move it left"),
        ("flip test", "flip it", "move it left"),
    ],
)
def test_an_aside_is_skipped_only_if_a_step_deals_with_it(aside, dealt_with, ignored):
    assert read("cloth", f"{aside}, {dealt_with}") == read("cloth", dealt_with)
    with pytest.raises(pliant.InputError, match=f"whether .{aside}. asks for something"):
        read("cloth", f"{aside}, {ignored}")


def test_a_places_name_is_not_read_as_words():
    (intent,) = understand("move it to no. 1, left", Vocabulary("rope", ("bin 2", "No. 1, left")))
    assert intent.as_dict() == {"action": "move", "part": "all", "place": "No. 1, left"}


@pytest.mark.parametrize("kind", PARTS)
def test_every_intent_has_a_wording_that_the_grammar_reads_back(kind):
    vocabulary = Vocabulary(kind, ("bar",), ("bar",))
    numbers = {"distance": [0.05], "height": [0.02], "fraction": [0.4], "degrees": [-30.0], "turns": [2.0]}
    for intent in vocabulary.intents(numbers | {"push_only": [True]}):
        assert understand(wording(intent), vocabulary) == [intent]


WORDS = (
    "fold move lift the left right far top end edge corner to it 5 cm degrees a half turn through over "
    "slot red marker U one hundred and then , - . don't again keep still before first other middle so in"
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.sampled_from(list(PARTS)),
    st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join) | st.text(),
    st.sampled_from([None, replying({"action": "lift", "part": "all"})]),
)
def test_any_text_gives_a_program_or_a_refusal(kind, command, model):
    try:
        assert read(kind, command, model)
    except pliant.InputError as error:
        assert "Try such as" in str(error)


@pytest.mark.parametrize(
    "reply",
    [
        "__import__('os').remove('x')",
        None,
        '{"steps": []}',
        '{"steps": {"action": "knot"}}',
        '{"steps": [{"action": ["fold"]}]}',
        '{"steps": [{"action": "move", "part": "all", "place": "moon"}]}',
        '{"steps": [{"action": "lift", "part": "all", "distance": NaN}]}',
        '{"steps": [{"action": "lift", "part": "all", "distance": true}]}',
        '{"steps": [{"action": "fold", "run": "rm"}]}',
        '{"steps": [{"action": "knot"}, {"action": "flatten"}]}',
        json.dumps({"steps": [{"action": "turn"}] * 11}),
        '{"a":' * 100_000,
    ],
    ids=range(12),
)
def test_a_reply_is_only_data(reply):
    with pytest.raises(pliant.InputError, match="was not understood"):
        read("rope", "anything", lambda *_: reply)


FOLD, FLIP, LEFT = (
    {"action": "fold"},
    {"action": "flip"},
    {"action": "shift", "part": "all", "direction": "left"},
)


@pytest.mark.parametrize(
    ("command", "faithful", "unfaithful", "reason"),
    [
        ("bisect it lengthwise", [FOLD | {"crease": "lengthwise"}], [FOLD], "'lengthwise'"),
        ("fold it twice", [FOLD, FOLD], [FOLD], "'twice'"),
        ("fold it in thirds", [FOLD | {"thirds": True}], [FOLD, FOLD], "'in thirds'"),
        ("waft it 2 inches left", [LEFT | {"distance": 0.0508}], [LEFT | {"distance": 0.02}], "'2 inches'"),
        ("waft it left", [LEFT], [LEFT | {"distance": 0.3}], "does not give"),
        ("waft it left", [LEFT], [LEFT | {"direction": "right"}], "'left'"),
        ("go left without lifting it", [LEFT | {"push_only": True}], [LEFT], "'without lifting it'"),
        ("fold it, then capsize it", [FOLD, FLIP], [FOLD], "2 steps"),
        ("fold it after flipping it", [FLIP, FOLD], [FOLD, FLIP], "out of order"),
        ("fold it, don't flip it", [FOLD], [FOLD, FLIP], "cannot rule out"),
        ("flip it left to right", [FLIP | {"direction": "right"}], [FLIP | {"direction": "left"}], "'left'"),
        ("fold it", [FOLD], [FOLD | {"thirds": True}], "does not give"),
        ("fold it on the blanket", None, [FOLD], "no known place"),
        ("fold it slowly", None, [FOLD], "'slowly'"),
        ("it's folded, waft it left", None, [LEFT], "it's folded"),
        ("waft it all the way left", None, [LEFT], "'all the way'"),
        ("waft it towards you", None, [LEFT | {"direction": "near"}], "'towards you'"),
    ],
)
def test_a_model_may_know_more_words_but_drop_none(command, faithful, unfaithful, reason):
    if faithful:
        assert [each.as_dict() for each in read("cloth", command, replying(*faithful))] == faithful
    with pytest.raises(pliant.InputError, match=reason):
        read("cloth", command, replying(*unfaithful))


def test_a_local_model_chooses_among_lines_that_fit_the_words():
    vocabulary = Vocabulary("cloth", PLACES, DIRECTED)
    first, second = steps_of("grab the left edge and whisk it 5 cm up, then fold it twice", vocabulary)
    assert " lift the left edge by 5 cm\n" in candidate_lines(first, vocabulary, [])
    assert {len(each) for each in candidate_lines(second, vocabulary, []).values()} <= {0, 2, 4}


@pytest.mark.parametrize("kind", PARTS)
def test_a_model_is_shown_every_action_and_the_likest_example_last(kind):
    vocabulary = Vocabulary(kind, ("bin 2", "slot"), ("slot",))
    shown = examples("a, it, the: hoist", vocabulary, 3)
    assert shown[-1][0].startswith("hoist")
    assert {intent.action for _, program in shown for intent in program} == set(vocabulary.actions)
