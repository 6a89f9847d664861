"""The words that no rule needs to consume, by the reason why they change nothing. See also `degrees`."""

from pliant.planning.language.nouns import MIDDLE, YOUR

_ARTICLES = rf"the|an?|its|their|my|{YOUR}|(?:that|this)(?= place#)|\"|~|another|(?:some |any )?more|been"
_COURTESY = (
    r"please|pls|plz|kindly|pretty please"
    r"|(?:many )?thank(?:s| you)"
    r"(?: (?:ever|so|very|much|a (?:lot|million|bunch|ton)|again|heaps|loads|in advance"
    r"|for (?:your |the )?help(?:ing)?))*"
    r"|thx|thanx|ta|ty|tia|cheers|much appreciated|appreciate it"
    r"|please do(?= [.!])"
    r"|sorry(?! (?:, )?(?:the |to the )?(?:place#|left|right|\d|\w*clockwise))"
    r"|excuse me|hey(?: there)?|hi|hello|yo|(?:good )?(?:morning|afternoon|evening)"
    r"|(?<=, )(?:love|dear|darling|sweetie|sweetheart|honey|hon|pet|champ|chief|boss|sir|kiddo"
    r"|(?:my )?friend)(?= [,.;!?])|be an? (?:dear|love|darling|pal|star|angel|sport|good robot)(?: and)?"
    r"|(?:there's|that's) a (?:dear|love|good robot)|you're a star|lovely|brilliant|robot|buddy|mate|dude"
    r"|bro|man|pal|bud|folks|good job|well done|nice one"
    r"|for (?:me|us|now|mum|mom|dad|grandma|the (?:kids|baby))|go ahead and|try (?:to|and)"
    r"|do me a favou?r(?: and)?|(?:would|will|could) you(?= [.?!])|(?:will |would )?ya"
    r"|if you (?:can|could|would|please|(?:don't|wouldn't) mind)|if possible"
    r"|(?:(?:would|that'd|it'd|that would) )?be (?:great|nice|lovely)"
    r"|no (?:rush|worries|pressure|hurry|big deal)|take your time"
    r"|when(?:ever)? you(?:'re ready| get a (?:chance|sec|second|moment)| can| have a (?:sec|second|moment))"
)
_INTERJECTIONS = (
    r"ok|okay|k|kk|alright|all right|alrighty|aight|great|cool|awesome|sweet|sure|yeah|yes|u+m+|uh+|erm?"
    r"|ah+|oo?h(?: dear| no)?|^w?h?oops|ugh|wow|yay|hiya|^so(?: like)?|hmm|welp|lol|haha|btw|tho"
    r"|though(?= [,.;!])|anyway|anyhow"
    r"|listen|(?:well|look)(?= ,)"
    r"|^right(?: then| so)?(?= [,.!-] (?!then|and|by|\d|an? |about|\w+ (?:cm|cent|inch|mm))[a-z])|righto"
    r"|easy(?= [,.!])|(?<![,.;!(-] )actually|basically|essentially|^i mean|you know|y'know|ya know"
    r"|i (?:guess|think|suppose|reckon)|that is(?= ,)|in other words|namely"
)
# What opens and closes a task. Steps are done in their order and at once anyway.
_FRAMING = (
    r"one more(?= :)|(?:one (?:more|last)|quick|last|next|easy|first) (?:one|thing|job|task|favou?r)"
    r"(?= [,:.!-])|time to|this (?:time|once)|today"
    r"|(?:(?:nap|play|bed|bath|snack|lunch|dinner|tea|story|laundry|cleanup|baking|folding) )?time(?= [!,:.])"
    r"(?<!more time)(?<!one time)"
    r"|currently|now|right now|right away|asap|pronto|stat|to (?:start|begin)(?: with| off)?"
    r"|(?:start|begin)(?: off)? by|for a start|to finish(?: up| off)?|also|too|as well|while you're at it"
    r"|(?:while|as|when) (?:you(?:'re| are)? )?do(?:ing)? (?:it|so|that|this)|in the process"
    r"|(?:briefly|momentarily|for a (?:moment|sec|second|bit|minute|while))"
    r"(?=(?: \w+){0,3} (?:(?:,|and|then|before) .*\b(?:down|lower|drop|back|let|release)|while (?:i|we)"
    r"|so))|meanwhile"
    r"|in (?:a row|succession|sequence|turn|that order|this order|order(?= [,.:]))|successive(?:ly)?"
    r"|consecutive(?:ly)?|one (?:at a time|by one|after (?:the other|another))"
    r"|one way(?= (?:, )?(?:and |then )+(?:\w+ ){0,4}other)|that's (?:it|all)|(?:all )?done(?= [.!])"
    r"|and (?:you're|we're) done|that's (?:all|everything) (?:i|we) (?:need|want)"
    r"|that(?:'ll| will| should) (?:do(?: it)?|be all)|nothing (?:else|more|fancy)"
    r"|(?:(?:and|but) )?(?:no|not any) (?:more|further|less)(?: (?:, |and )?no (?:more|less))?(?= [,.;!])"
    r"|(?:and )?call it (?:a day|done|good)|end of story"
    r"|that's the (?:whole )?(?:job|task)|job done|whatever you do|(?:remember|note|mind you)(?= [,:])"
    r"|as for|have a (?:go|try) at|time for"
    r"|nothing (?:complicated|special|hard|difficult)|on the double"
    r"|(?<=[.,] )(?:go|go on|off you go|let's go|get to it|chop chop)(?= [.!])"
    r"|(?:should|will|would|ought to) "
    r"(?:fix (?:it|that)|do the (?:trick|job)|sort it(?: out)?|suffice|be (?:enough|plenty|fine))|is plenty"
    r"|(?:is|will be|would be) (?:fine|enough|perfect)|will do"
)
# What leaves a choice to the robot.
_PERMISSIONS = (
    r"(?:it )?(?:doesn't|does not) matter (?:which(?: way| direction| end| side| one)?|how)"
    r"|your (?:choice|call|pick)"
    r"|(?:in )?(?:any|either|whichever|whatever) (?:way|direction)"
    r"(?: (?:you (?:like|want|prefer)|is (?:fine|easiest)|works|will do))?|however you (?:like|want|prefer)"
    r"|(?:i )?don't (?:care|mind) (?:which(?: way| direction| end| side)?|how)"
    r"|(?:pushing|sliding|nudging|grasping) is (?:fine|ok|okay|allowed)"
)
_EMPHASIS = (
    r"just|simply|only|really|real(?= \w)|for real|super|pretty|very|ever so|damn|darn|completely|fully"
    r"|totally"
    r"|entirely|all|all the way|the whole way|exactly|precisely|directly|dead(?= straight| cent)"
    r"|on(?= over\b| up\b| down\b)|(?<=it )there|(?<=#\d )(?:over |right )?(?:there|here|yonder)"
    r"|(?<!the )(?:right|straight)"
    rf"(?= (?:on|in|over|to|at|through|down|onto|into)(?: \w+){{0,3}} (?:place#\d+|{MIDDLE})\b)"
    r"|right(?= up\b| back\b| over [,.])"
    r"|straight(?= (?:up|upwards?|down|over|across|away|back|left|right|towards?|to)\b)"
)
_AROUND_AMOUNTS = (
    r"about|roughly|approx(?:imately)?|or so|ish|maybe|kinda|sorta|(?:kind|sort) of|pretty much|more or less"
    r"|like(?= ,| (?:about |maybe )?\d)|(?:let's )?say(?= ,| \d)|overall|altogether|total|in all|in total"
    r"|a (?:total|distance) of"
    r"|(?:theta|angle|distance|amount) [=:]|an angle of|(?<=cm )wide|(?<=inches )wide"
)
# The care that every plan takes.
_CARE = (
    r"gently|carefully|softly|neatly|nicely|tidily|evenly|cleanly|smoothly|properly|quickly|real quick"
    r"|rigidly|firmly|lightly|loosely|uniformly|symmetrically|delicately|accurately|squarely|with care"
    r"|snugly|(?:be|being) (?:gentle|careful)(?: with it)?(?= [,.;!])"
    r"|(?:nice|good) and(?: neat| tidy| even)?|nice|neat|good|simple|gentle|quick|perfect(?:ly)?|regular"
    r"|normal|one(?= (?:big )?(?:circle|ring|letter|[uvlsc])\b)|single|plain|basic|standard"
    r"|ordinary|clean(?! (?:it|the|this|that|my|up|off|and)\b| [,.;!])|crisp|proper|rough|ol|old|classic"
    r"|trusty|clear(?= off\b)"
    r"|(?:wavy|curvy|smooth)(?= [scu]\b)|(?:both|each) times?|tidy(?= \w+ (?:fold|shape))"
)
# What holds of every step of its kind.
_DEFAULTS = (
    r"(?:with|using) (?:the|your) (?:gripper|end effector|fingers?|pusher|tool)"
    r"|in (?:one|a single) (?:go|piece|motion|move)|as a whole"
    r"|(?:as )?(?:seen|viewed|looking)(?: down)? from above|from above"
    r"|from my (?:point of view|perspective)"
    r"|(?:in|within|parallel to) the (?:table|horizontal|xy|x y) plane|in plane"
    r"|horizontally(?= (?:by |\d|to the|left|right))|vertically(?= up| by| \d| off)|(?<=up )vertically"
    r"|laterally|sideways(?= (?:to the )?(?:left|right))|(?:in )?the direction(?= away| towards?| of)"
    r"|(?:(?<=down )|(?<=back )|(?<=table ))"
    r"(?:(?:to )?where it (?:was|started)(?: before)?"
    r"|(?:in|at|on|to) (?:the same|its (?:original|old)) (?:spot|place|position))"
    r"|(?<=[,(] )(?:just )?(?:one|a single) fold(?: only)?(?= [.)])"
    r"|from where it is(?: now)?|to (?:its )?full (?:size|length)|and stop(?= [.!])"
    r"|self(?= cross)"
    r"|(?<=[,.;] )just (?:slide|drag|scoot) it(?: around| there| along)?(?= [,.;!])"
)
_OCCASIONS = (
    r"(?:for|in|during|as|to (?:start|begin|end|finish|close)) (?:this|the|an?|our|my|today's)"
    r"(?: (?:next|first|second|last|final|new|quick|little|sanity|\w+(?:ing|ion))){0,2}"
    r" (?:trial|test|experiment|demo|run|task|check|baseline|calibration|episode|session|measurement"
    r"|warm ?up|exercise|round|rollout|recording|video|photo|shot|scan|benchmark|starter|start|finale)"
    r"|for (?:this|the next) one"
)
_PURPOSES = (
    r"(?:ready )?for (?:storage|storing|later|packing|drying|baking|ironing|folding|cutting|dinner|lunch"
    r"|pizza|cookies|biscuits|(?:the|my|our|a) (?:next \w+|drawer|shelf|oven|photo|cupboard|closet|suitcase"
    r"|guests?|demo|experiment|test|place setting|pizza|pie|tart|party))"
    r"|so (?:that )?it(?:'s| is| looks)(?: nice and| more| a bit| all)? (?:tidy|neat"
    r"|tidier|neater|presentable)"
    r"|(?:out )?to (?:air )?dry(?: out| off)?|to air(?: out)?"
    r"|to (?:dry|air)(?: out| off)? (?:a bit|a little|overnight)|(?:(?<=#\d )|(?<=#\d , ))where it belongs"
    r"|(?:(?<=#\d , )|(?<=left , )|(?<=right , )|(?<=away , )|(?<=cm , ))out of the way"
    r"|out of the way(?= (?:to|in|on|into|onto|over|by|\d))|for safe ?keeping"
    r"|to keep (?:it|things) (?:safe|clean|tidy|dry|neat|out of the way)|to (?:store|save space)"
)
FILLER = "|".join(
    (
        *(_ARTICLES, _COURTESY, _INTERJECTIONS, _FRAMING, _PERMISSIONS),
        *(_EMPHASIS, _AROUND_AMOUNTS, _CARE, _DEFAULTS, _OCCASIONS, _PURPOSES),
    )
)
