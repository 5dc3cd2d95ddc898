"""RE2 patterns that match at or near every secret, and seldom anywhere else.

Only the text around their matches gets a close look, which is what keeps a search cheap. So a new
kind of secret needs a hint here as well as its finder.
"""

from ._shapes import SHAPES, literal

LONGEST_NAME = 120
KINDS_OF_KEY = (
    "api|secret|access|private|signing|encryption|master|license|account|app|application|client|"
    "auth|admin|service|session|subscription|shared|consumer|jwt|hmac|write|deploy"
)
"""The words before "key" that make it a credential. Most keys are those of a map or a table."""
NAME_WORDS = r"pass(?:word|wd|phrase)?|pwd|_pw|secret|token|auth(?:orization)?|credentials?"
NAME_SUFFIX = (
    r"(?:[_-]?\d\d?|[_-](?:v\d|base|base64|b64|hex|value|confirmation|old|new|previous|current|"
    r"primary|secondary|prod|production|dev|local|stage|staging|sandbox|test|qa|uat|ci|live))?"
)
NAME_ENDING = rf"(?i:(?:{NAME_WORDS}|key){NAME_SUFFIX})"
"""How the name of a credential may end."""
LIKELY_NAME = rf"(?:(?i:{NAME_WORDS}|(?:{KINDS_OF_KEY})[_-]?key)|[_-]KEY)(?i:{NAME_SUFFIX})"

# Any quote may be escaped, and a line break too, since JSON is often quoted inside JSON.
_QUOTE, _SPACE = r"""\\*["'`]""", r"(?:\s|\\+[nrt])"
_VALUE = rf"(?:{_SPACE}*[bru]?{_QUOTE}|[ \t]*[^\s=:]\S\S| [|>])"
ASSIGNMENT = (
    rf"{LIKELY_NAME}(?:(?:{_QUOTE})?\]?[ \t]*(?:\??=>?|:=?){_VALUE}|{_QUOTE}, ?{_QUOTE}|"
    rf"(?:{_QUOTE}[\])])? (?:\|\||\?\?|or|string =) {_QUOTE}|"
    rf"(?:{_QUOTE})?,?{_SPACE}*(?:{_QUOTE})?[vV]alue|[ (]{_QUOTE}|>[^\s<])|"
    r"(?:--[\w-]*(?:password|secret|token|key)|ENV \w+|login \S+\s+password) \S|"
    r"\bset(?:env|x| -\w+)? \S*(?i:password|secret|token|key) \S"
)


def hints() -> str:
    prefixes = [prefix for shape in SHAPES for prefix in shape.prefixes.split()]
    short = [p for p in prefixes if len(p) == 4 and p.replace("/", "").isalnum()]
    others = [p for p in prefixes if p not in (*short, "pat", "SK", "eyJ")]
    return "|".join(
        [
            # Four letters turn up in any large image, so they must start a word.
            rf"(?:{'|'.join(map(literal, others))}|(?:\b|[m_]|%..|\\[nrt])(?:{'|'.join(short)}))"
            r"[\w.+/=~\\-]{10}",
            r"SK[0-9a-fA-F]{12}|pat\w+\.[0-9a-f]{12}|eyJ[\w-]+\.eyJ",
            "PRIVATE KEY",
            ASSIGNMENT,
            r":\\*/\\*/(?:[^\s/:]*:[^\s@]+|\w{16,})@|@tcp\(|[Cc]ookie\S{0,3}: \S+=",
            r"(?i:bearer|basic|apikey) \S{8}|(?i:identified by) | (?:-u|--user) ?\S+:|mysql.* -p\S",
            r"sshpass|redis-cli|requirepass|-key-data| login .*-p |:5432:",
            rf"(?:auth ?= ?|Auth)\([^\s(]+, ?{_QUOTE}",
            r"\\u00[2-7]|\x1b\[",  # Escaped ASCII and colours can hide any of the above.
        ]
    )
