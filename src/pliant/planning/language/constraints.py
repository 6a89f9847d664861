"""The set phrases that forbid grasping, and that keep a part where it is."""

import re

from pliant.planning.language.nouns import PRONOUN, TABLE, object_pattern, part_names, part_pattern
from pliant.planning.language.words import END, Entry

_GRASPING = r"(?:lift|rais|grasp|pickup|grab|grip|pinch|carry|hold|pick)(?:e|[bp]?ing|s)?"
_GRASPED = r"(?:lifted|raised|picked up|grabbed|grasped|gripped|pinched|held|carried)"
_PUSHING = (
    r"(?:(?:planar|simple) )?(?:push|nudg|shov|pok)(?:e|ing|es)?"
    r"(?: (?:actions?|motions?|moves?|primitives?))?"
)
_MUST_NOT = r"(?:can't|cannot|can not|may not|must not|mustn't|should not|shouldn't|must never|should never)"
_BAN = (
    r"(?:(?:you|we|it|the (?:robot|arm)) )?"
    rf"(?:(?:don't|do not)(?: you dare| even| try to| bother)?|never|(?:with )?no|zero|{_MUST_NOT}"
    r"|avoid(?:ing)?"
    r"|(?:(?:you're|are|is) not|aren't|isn't) (?:allowed|permitted) to|instead of|rather than|not(?: by| to)?"
    r"|(?:you're|you are) not (?:supposed )?to|refrain from|no more|(?:i|we) don't want (?:you(?: to)?|any))"
)
_FORBIDDEN = (
    r"(?:(?:is |are )?(?:not (?:allowed|permitted|an option|possible|available)|forbidden|prohibited|disabled"
    r"|disallowed|banned|off limits|(?<=is )off the table|out of the question)"
    r"|(?:isn't|aren't) (?:allowed|permitted|an option|possible|available))"
)
_STILL = (
    r"(?:still|fixed|anchored|stationary|static|planted|motionless|immobile|alone|put|in (?:place|position)"
    r"|steady|pinned|clamped|down|untouched|unmoved|undisturbed"
    r"|where it(?: is|'s| lies| sits| was)(?: now| at)?|where it currently (?:is|lies|sits)"
    r"|(?:in|at) its (?:current |present |original )?(?:place|position|spot)"
    rf"|as (?:it )?is|(?:flat )?(?:on|against|in contact with) {TABLE})"
)
_EMPHASIS = r"(?: (?:exactly|right|completely|perfectly|firmly|totally|absolutely|just))?"
_THROUGHOUT = r"(?: the (?:whole|entire) (?:time|way)| at all times| throughout)?"


def constraints(kind: str) -> list[Entry]:
    part = rf"(?:the |its |(?:{object_pattern(kind)}) )?{part_pattern(kind)}"

    def kept(text: str) -> tuple[str, ...]:
        named = re.split(rf" (?:{_STILL}|exactly|right where|in contact)", text)[0]
        return part_names(named, kind)

    return [("push_only", _push_only(kind), True), ("keep", _keep(part), kept)]


def _push_only(kind: str) -> str:
    it = rf"(?:{PRONOUN}|{object_pattern(kind)}|anything|any part of it)"
    grasping = (
        rf"(?:{_GRASPING}(?: up)?(?: {it})?(?: up)?(?: (?:off|from) {TABLE})?|tak(?:e|ing) hold(?: of {it})?"
        r"|(?:clos|us)(?:e|ing) (?:the|your) (?:gripper|fingers|jaws)"
        rf"(?: on {it}| to (?:hold|grab|grasp|lift) {it})?|pick and place"
        rf"|us(?:e|ing) (?:a|any) (?:grasp|grip)s?|tak(?:e|ing) {it} off {TABLE})"
    )
    listed = rf"{grasping}(?: (?:,|or|nor|, or|, no|and no) {grasping}){{0,2}}"
    forbidden = (
        rf"(?:ever |any |actually |under any circumstances )?{listed}"
        r"(?: at all| whatsoever| at any point| involved| under any circumstances)?"
    )
    return "|".join(
        (
            rf"without (?:to )?{forbidden}(?! (?:the|its|an?)\b)",
            rf"{_BAN} {forbidden}(?: (?:is |are )?(?:allowed|permitted))?"
            rf"(?:{END}|(?= (?:as|because|since|while|when|though|this time|for|to do|so)\b))",
            rf"{listed}(?: and {grasping})? {_FORBIDDEN}",
            rf"(?:{it} )?(?:{_MUST_NOT}|is not to) be {_GRASPED}(?: or {_GRASPED})?",
            rf"without {it} (?:ever )?(?:being|getting) {_GRASPED}(?: or {_GRASPED})?",
            rf"{_PUSHING} is (?:all|the only \w+)(?: that's| that is| you're)? (?:allowed|permitted)",
            r"(?:keep(?:ing)? )?(?:the |your )?gripper (?:stays |must stay |remains )?(?:shut|closed)",
            rf"(?:i|we) don't want {it} (?:to be )?{_GRASPED}(?: or {_GRASPED})?",
            r"(?:(?:you (?:may|can|must|should)|(?:you're|you are)(?: only)? allowed to|by|using|with|use|via"
            r"|through) )?(?:(?:only|nothing but|purely|solely|strictly|exclusively) "
            rf"(?:by |use |using |with |an? |allowed to )?{_PUSHING}|{_PUSHING}(?: {it})? (?:only|alone))"
            r"(?: is| are)?(?: allowed| permitted)?",
            rf"(?<=[,.;(-] )just {_PUSHING}(?: {it})?(?: around| there| along)?(?= [,.;!)])",
            rf"(?:you're|you are) only allowed to {_PUSHING}(?: {it})?|stick to {_PUSHING}",
            r"(?:just )?(?:by|using|with|via) (?:just )?(?:pushing|pushes|nudges)",
            r"(?:(?:using|with|use|via) )?(?:only )?(?:non ?prehensile(?:ly)?|grasp free)"
            r"(?: (?:actions?|motions?|manipulation|moves|pushes|pushing))?",
            rf"(?:while )?keep(?:ing)? {it} (?:flat )?(?:on|in contact with|touching) {TABLE}{_THROUGHOUT}",
            rf"(?:without {it} (?:ever )?leaving|{it} {_MUST_NOT} leave) {TABLE}",
            rf"{it} (?:must|should|has to) (?:stay|remain) (?:on|in contact with) {TABLE}{_THROUGHOUT}",
        )
    )


def _keep(part: str) -> str:
    still = rf"{_EMPHASIS}(?: {_STILL})+{_THROUGHOUT}"
    moving = (
        r"(?:(?:mov|budg|shift|slid|slip|disturb|displac|drift)(?:e|ing)?"
        r"|be(?:ing)? (?:moved|shifted|disturbed|displaced)"
        rf"|(?:com(?:e|ing)|lift(?:ing)?) (?:up|off {TABLE})|leav(?:e|ing) {TABLE})"
    )
    return r"(?:(?:while|whilst|with|as) (?:you )?)?(?:{})".format(
        "|".join(
            (
                rf"(?:keep|leav|hold|pin|anchor|fix|clamp|maintain)(?:e|n?ing)? {part}{still}",
                r"(?:pin|anchor|fix|clamp|secur|immobili[sz]|(?:hold|pin)(?:n?ing)? down)"
                rf"(?:e|n?ing)? {part}",
                rf"holding {part}{END}",
                rf"hold {part}(?= (?:,|and|while(?: you)?) "
                rf"(?:pull|drag|move|lift|raise|push|slide|tug)\w* {part})",
                rf"(?:without|don't|do not|not(?: to)?|never|avoid) {moving} {part}(?: at all)?"
                rf"(?:{END}|(?= while\b))",
                rf"(?:don't|do not|without|not) (?:let(?:ting)?|allow(?:ing)?) {part} (?:to )?{moving}"
                r"(?: at all)?",
                rf"without {part} {moving}|(?:keep|stop|prevent)(?:p?ing)? {part} from {moving}",
                rf"{part} (?:(?:should|must|has to|needs to|is to) )?"
                rf"(?:(?:stay|remain)(?:s|ing)?(?:{still}|{END})"
                rf"|(?:be |is |being )?(?:held|kept){still})",
                rf"{part} (?:pinned(?: down)?|fixed|anchored|clamped|stationary|static|held|still)"
                rf"(?: in place| (?:to|on) {TABLE})?",
                rf"{part} (?:doesn't|does not|{_MUST_NOT}|(?:is not|isn't) allowed to|not) {moving}"
                r"(?: at all)?",
            )
        )
    )
