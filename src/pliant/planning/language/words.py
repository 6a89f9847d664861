"""The grammar's words, as regular expressions over normalised text. `idioms` has the set phrases."""

import re
from typing import Any

from pliant.planning.language.nouns import MIDDLE, USER

# A tag, a pattern, and a value or a function of the matched text.
Entry = tuple[str, str, Any]
# The end of a clause.
END = (
    r"(?= [,.;!?:()+-]| (?:and|then|but|just|only|please|pls|plz|tho|though|ok|okay|thanks|thx|lol|either)\b)"
)

# Words that make a request of a statement or a question.
REQUEST = (
    r"is there any (?:way|chance)(?: that)? you (?:can|could)"
    r"|would it be (?:too much(?: trouble)?|ok|okay|alright)(?: for you| to ask you)? to"
    r"|(?:can|could|would|will|might|won't) (?:you|u|we)(?: mind| be able to| possibly| be so kind as to)?"
    r"|(?:do you )?mind|(?:i|we)(?:'d|'ll| would)? (?:really |just )?(?:like|love|want|need)(?: for)?"
    r"(?: you)?(?: to(?: see)?)?|let'?s(?: see)?|show (?:me|us)|how about|why (?:don't you|not)"
    r"|any chance you (?:can|could)|do you think you (?:can|could)"
    r"|(?:it'd|it would) be (?:great|nice) if you(?: could)?|i'd appreciate it if you(?: could)?"
    r"|(?:i was |i'm |i am )?(?:wonder(?:ing)?|hoping) (?:if |whether )?you (?:could|can|would|might|'d)"
    r"(?: be able to)?|(?:would it be|is it|it is|it's) possible(?: for you)? to"
    r"|(?:are|would) you (?:be )?(?:able|willing|kind enough) to"
    r"|(?:i|we)(?:'d| would) (?:be (?:very |so |most )?"
    r"(?:grateful|glad|happy|(?:much )?obliged|delighted|thankful)"
    r"|(?:really )?(?:appreciate|love|like) it) if you(?: could| would|'d)?"
    r"|(?:it'd|it would) (?:really )?(?:help|be (?:really |very )?(?:helpful|good|lovely|useful))"
    r"(?: a lot)? if you(?: could)?|(?:may|can|could) i (?:ask|trouble|get) you to|be so kind as to"
    r"|see if you can|feel free to|proceed to"
    r"|(?:what|all) (?:i|we)(?:'d)? (?:want|need|like)(?: you to do)? is(?: for you)?(?: to)?"
    r"|ensur(?:e|ing)(?: that)?|(?:goal|task|aim|idea|plan|objective|job) is(?: to| for)?"
    r"|(?:tak(?:e|ing) care|(?:be|being) careful)(?: that| to)?"
    r"|(?:you|we)(?:'ll| will)? (?:need|have|want) to|you(?:'re| are) (?:going )?to"
    r"|(?:can|could) i (?:get|have)|help me|give (?:me|us)|gimme|(?:i |we )?(?:wanna|gotta|gonna need)"
    r"|(?:can|could) ya|go for|it's time to"
    r"|mak(?:e|ing) sure(?: that| to)?|don't forget to|remember to|be sure to|your (?:job|task) is to"
    r"|(?:you |we )?(?:should|must|needs?(?: to)?|ha(?:s|ve) to|ought to|wants?)|(?<!so )you can"
    r"|(?:can|could)(?= (?:\w+ ){1,3}be\b)|(?:can|may)(?= (?:then |now |just )?(?:go|be|come|hang)\b)"
    r"|(?:the |my )?\w+ (?:says?|said|tells (?:me|us|you)|told (?:me|us)|asked (?:me|us)) "
    r"(?:to|(?:you|we) (?:should|have to))"
    r"|(?:you're|you are|we're) (?:supposed|meant) to|(?:would|'d) like(?: to)?|(?:how|what) about(?: you)?"
    r"|what you(?:'re| are) (?:gonna|going to) do is"
    r"|(?:i'm|we're) (?:gonna|going to) (?:need|want|ask) you to|(?:you're|we're) gonna"
    r"|could (?:do with|use)"
    r"|(?:i|we)(?:'d| would)? (?:like|want|need|wish|ask) that(?: you)?"
    r"|(?:^|(?<=[,.;] )|(?<=then )|(?<=and )|(?<=first )|(?<=now )|(?<=please ))you(?: will|'ll)?"
    r"|(?:the )?(?:recipe|protocol|instructions?) (?:says?|calls? for|asks? for|wants|needs)"
    r"(?: (?:that )?it (?:should|must) be)?|my \w+ (?:wants|needs|would like)"
    r"|(?:is|are) (?:supposed |meant |required )?to(?= (?:be|go|end|come|move|lie|hang)\b)|shall"
    r"|(?:i|we) (?:request|ask) you to|(?:it is|it's) (?:necessary|required|needed) to"
)
# What the user will learn from the task. It opens a clause that asks the robot for nothing.
_STUDY = (
    r"(?:check|test|see|verify|measure|record|calibrate|evaluate|inspect|collect|capture|observe|study"
    r"|validate"
    r"|compare|demo|demonstrate|examine|assess|confirm|log|film|photograph|scan|probe|benchmark|estimate"
    r"|find out|look|watch|debug|reproduce|gather|simulate|mimic|prepare|prep|help|know|practi[sc]e"
    r"|make (?:room|space|way)|free up|clear (?:some |the )?(?:space|room|workspace|table|view)"
    r"|(?:tidy|clean|wrap) (?:things )?up|get (?:it )?ready|set (?:things )?up|reset)"
)
PURPOSE = (
    rf"(?:in order |so as |(?:i|we)(?:'d| would)? (?:just )?(?:like|want|need|have) )?to {_STUDY}"
    r"(?! (?:it|the \w+) (?:in|into|to|on|\w+ed)\b)(?!(?<=see) (?:an?|it)\b)"
)
AS_BECAUSE = r"(?:as(?= (?:it|i|we|there)\b)|(?<=[,(] )as(?= (?:the|my|our|this|that)\b))"
COPULA = (
    r"is|are|be|being|it's|they're|(?:ends?|ending) up|becomes?|l(?:ies?|ying)|sit(?:s|ting)?|rest(?:s|ing)?"
    r"|remains?|is left(?= [,.;])|looks? like|resembles?|like|you (?:get|have|end up with)"
    r"|(?:we|i) (?:get|have)"
)
BREAKS = {
    "stop": r"[.;!?]",
    "comma": r"[,:()=]|- ?-?",
    "and": r"and|n|&|plus|but|\+",
    "then": r"then|later(?: on)?|(?:at|in the) (?:last|end)(?= ,| \w+ (?:it|the|an?)\b)"
    r"|(?<=and )after(?: you)?(?= (?!it|you|\w+(?:ing|ed) )[^,]*$)|next up(?: is)?|next(?! to)"
    r"|(?:once|when) you(?:'re| are) (?:happy|satisfied)(?: with (?:that|it))?"
    r"|with that (?:done|out of the way)|(?:start|begin) with(?= an? )|having done (?:that|so)|that done"
    r"|immediately after(?:wards?)?(?= ,)"
    r"|as a (?:final|last|second|third|next) step|after (?:that|this|which)|afterwards?|finally"
    r"|lastly|last of all|secondly|thirdly"
    r"|(?:last|second|third|after)(?= ,)|(?<=[,;.] )(?:second|third|last)(?! (?:time|fold [,.]|of|one)\b)"
    r"|followed by|following that|from there|subsequently|at the end"
    r"|(?:once|when|after) (?:that's|that is|it's|it is|you're|you are|you've) "
    r"(?:done|finished|there)(?: that| with that)?(?! \w+ing\b)"
    r"|(?:once|when) (?:done|finished)(?! \w+ing\b)"
    r"|finish(?: it)?(?: up| off)? (?:by|with)|end (?:by|with)",
    "before": r"before(?: you)?|prior to",
    "after": r"(?:after|(?:once|when|as soon as)(?= you've| you have| it's| it is))"
    r"(?: you've| you have| you)?"
    r"|(?<![a-z\d] )once(?= \w+ed\b| flat| straight| up| hung| spread| in | on "
    r"| the \w+ (?:\w+ )?(?:is|has)\b)|(?:once|when|after) (?:you're |you are |you've )?(?:done|finished)",
}
# Infinitives and irregular forms. The lexicon adds the regular ones.
VERB_WORDS = {
    "move": "move put place set lay laid take bring brought carry shift slide scoot scooch relocate transfer "
    "position reposition translate send get go goes went make made form arrange rearrange give do deliver "
    "shuffle return belong guide lead create swing have leave run route park stick stand come work pop plop "
    "face lean deposit transport ease steer walk write spell trace match join redo add produce "
    "tidy neaten sort try coax manoeuvre maneuver manipulate glide configure "
    "dump reset restore perform execute apply displace offset advance convey ferry stow load chuck jog "
    "scootch "
    "budge skid whip bung shimmy shunt situate locate achieve approach shave visit mv travel fetch zoom "
    "let end finish",
    "push": "push nudge shove bump poke prod sweep bulldoze",
    "pull": "pull drag tug draw haul yank tow shear retract",
    "grasp": "grab grasp grip pinch hold held seize clasp",
    "pick": "pick scoop",
    "lift": "lift raise hoist elevate dangle peel heave hover uplift hike boost",
    "lower": "lower drop release",
    "turn": "turn rotate rot spin spun twist swivel pivot yaw twirl rotation reorient revolve",
    "flip": "flip invert overturn upend",
    "tip": "tip topple knock tilt fall keel tumble",
    "roll": "roll",
    "squash": "squash squish smush smoosh press compress crush mash pat tamp punch smash indent compact "
    "depress compression pound squidge splat mush",
    "squeeze": "squeeze",
    "fold": "fold refold double halve crease",
    "tuck": "tuck",
    "flat": "flatten flat",
    "spread": "spread smooth smoothen unfold uncrease unfurl unroll uncrumple unwrinkle unbunch open "
    "dewrinkle unscrunch unruffle",
    "straight": "straighten straight unbend uncurl uncoil unkink taut",
    "stretch": "stretch extend even",
    "bend": "bend bent curve curl shape reshape close snake",
    "hang": "hang hook hung flop drape suspend sling throw toss",
    "thread": "thread feed fed pass insert slip weave",
    "cross": "cross crisscross overlap",
    "tie": "tie",
    "wrap": "wrap wind wound coil loop spool encircle",
}
VERBS = tuple(VERB_WORDS)
PREPOSITIONS = {
    "to": r"to|>|as far as|(?!cover )(?:to )?(?:meet|touch|reach|cover)(?:s|es|ing)?"
    r"(?: up with| in| at| on| along| down)?|to match"
    r"|(?:to )?(?:lines?|lined|lining|match(?:es)?) up with|(?:to )?align(?:s|ed)? with",
    "towards": r"towards?",
    "on": r"on|onto|on to|upon|at|(?:on|onto) top of|atop|(?:lands?|landing) (?:on|at)",
    "in": rf"in|into|inside(?: of)?|(?!{AS_BECAUSE})as",
    "over": r"over|across|over (?:the )?top of",
    "under": r"under|underneath|beneath",
    "through": r"through|thru|via",
    "around": r"(?:a?round and )?a?round|about(?= (?:the )?place#)",
    "from": r"from|off(?: of)?|out of|(?:starting|beginning) (?:from|with|at|on)|going from",
    "by": r"by",
    "with": r"with|using|for|leading with",
    "of": r"of",
    "along": r"along",
    "beside": r"next to|alongside|beside",
}
PARTICLES = {
    "up": r"up(?:wards?)?|(?:(?:in|along) (?:the )?)?(?:\+|positive |plus )z(?: direction| axis)?",
    "down": r"down(?:wards?)?|(?:(?:in|along) (?:the )?)?(?:-|negative |minus )z(?: direction| axis)?",
    "out": r"out(?:wards?)?",
    "in": r"inwards?",
}
DIRECTION_WORDS = {
    "left": r"left(?:wards?|most| hand side)?(?: direction)?|west"
    r"|(?:-|negative |minus )x(?: direction| axis| dir)?",
    "right": r"right(?:wards?|most| hand side)?(?: direction)?|east"
    r"|(?:\+|positive |plus )x(?: direction| axis| dir)?",
    "near": rf"(?:towards?|(?:closer |nearer )?to) {USER}|closer|nearer|near|front|bottom|south|my way"
    r"|(?:over )?here|this way|(?:in )?my direction|(?:-|negative |minus )y(?: direction| axis| dir)?",
    "far": rf"away(?: from {USER})?|f[au]rther from {USER}|backwards?|far|rear|top|north"
    r"|(?:\+|positive |plus )y(?: direction| axis| dir)?",
    # What these mean depends on the verb and on the other words.
    "back": r"back",
    "forward": r"forwards?",
    "further": r"f[au]rther",
    # No rule consumes this one, since the robot may stand anywhere.
    "robot": r"(?:towards?|(?:closer |nearer )?to|(?:away|f[au]rther) from) (?:you|yourself)",
}
SENSES = {
    "anticlockwise": r"(?:counter|anti) ?clock ?wise(?: direction| sense| way| manner| fashion)?"
    r"|against the clock|ccw|acw",
    "clockwise": r"clock ?wise(?: direction| sense| way| manner| fashion)?|cw"
    r"|(?:in )?the (?:direction|sense|way) of (?:the|a) clock(?:'s hands)?"
    r"|the way a clock (?:goes|turns|runs)",
}
SHAPE_WORDS = {
    "U": r"u(?: turn)?|horse ?shoe|hairpin|smile",
    "V": r"v|vee|chevron",
    "L": r"l|ell|elbow",
    "S": r"s|ess|snake|serpentine",
    "C": r"c|arc|crescent|(?:semi|half) ?(?:circle|moon)",
    "circle": r"(?:round |closed |full |complete )?(?:circle|circular|ring|hoop|o)"
    r"|(?:(?<=a )|closed |round )loop",
    "line": r"(?:(?:single|one|long) )*(?:straight )?line",
}
_AXIS = r"(?:edges?|sides?|axis|dimension|direction)"
CREASES = {
    "lengthwise": r"half as wide|(?:length|long|longitudinal) direction|length ?(?:wise|ways)"
    r"|longitudinal(?:ly)?|long ?(?:ways|wise)"
    r"|(?:the )?long way"
    r"|hot ?dog(?: style)?"
    r"|(?:long(?: ,| and)? (?:narrow|thin|skinny)|longer and (?:narrower|thinner))(?: strip| rectangle)?"
    rf"|long strip|(?:along|down|parallel to) (?:its|the) (?:length|long(?:er|est)? {_AXIS})"
    r"|long (?:edge|side) to long (?:edge|side)",
    "widthwise": r"half as long|(?:width|short|transverse) direction|(?:width|breadth) ?(?:wise|ways)"
    r"|transverse(?:ly)?|cross ?(?:wise|ways)"
    r"|short ?ways"
    r"|(?:the )?short way"
    rf"|hamburger(?: style)?|(?:along|across|parallel to) (?:its|the) (?:width|short(?:er|est)? {_AXIS})"
    r"|short (?:edge|side|end) to short (?:edge|side|end)",
    "diagonal": r"diag(?:onal(?:ly)?)?|(?:along|on|across) (?:the|its|a) diagonal"
    r"|(?:small(?:er)? |little |big )?triang(?:le|ular)(?: shape)?"
    r"|corner to (?:opposite )?corner|(?:two )?opposite corners",
}
LAYERS = {
    2: rf"(?:in|on|at) the half|in(?:to)? (?:half|halves|two|2)|(?:down|along|across) (?:the|its) {MIDDLE}"
    r"|half folds?"
    r"|(?:in )?two equal (?:halves|parts)|(?<=fold )(?:half|1/2)(?= [,.;]| then)|half(?= again)"
    r"|(?:to )?half (?:the |its )?size",
    3: r"in(?:to)? (?:(?:equal |even |neat )?thirds|three|3)|(?:tri|letter|three way|thirds) ?fold(?:ed)?"
    r"|thirds",
    4: r"in(?:to)? (?:(?:equal |even |neat )?quarters|fourths|four|4)|quarter fold|quartered"
    r"|(?:equal )?quarters"
    r"|(?:in half )?(?:once )?(?:(?:in )?both (?:ways|directions)|(?:in )?each (?:way|direction))"
    r"|quarter(?= it| the)|(?:down )?to a quarter (?:of )?(?:its|the) size",
    8: r"in(?:to)? (?:eighths|eight|8)",
}
# Comparisons, by the kind of step that each merely restates.
SIMILES = {
    "thirds": r"(?:business )?letter|brochure",
    "envelope": r"envelope|paper (?:air|aero)?plane",
    "pancake": r"(?:flat |thin )?(?:pancake|patty|pizza(?: base)?|burger|dis[ck]|slab|cookie|tortilla)",
    "page": r"page(?: (?:in|of) a book)?|book|sandwich|taco|(?:greeting |birthday )?card|newspaper",
    "tent": r"tent",
}
# Conditions, manners, relations and actions that no program can express.
INEXPRESSIBLE = re.compile(
    r"if|unless|whenever|except|or|either|while|simultaneously|avoid\w*|stop|wait|sec(?:ond)?s?"
    r"|min(?:ute)?s?|hours?|moments?|speed|slow\w*"
    r"|fast|hard|force|newtons?|tight\w*|behind|beside|between|below|above|past|beyond|apart|outside|against"
    r"|horizontal\w*|vertical\w*|sideways|inside|upright|fifths|sixths|accordion|zigzag|bow\w*|square|hitch"
    r"|cut\w*|slice|tear|rip|wash|iron|wring|knead|braid|unti\w+|untangle|shake|stack|paint"
)
