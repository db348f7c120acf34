"""The check for credentials, and `redact`, which takes them and personal data out of a text."""

import re
from collections.abc import Iterator, Sequence

from .._scoring.criterion import Check
from .._scoring.sharing import redact_secrets_with
from ._detectors import MAX_SPACED_LENGTH, Detection, Detector, DetectorCheck, last_token, search
from ._factory import as_texts, factory
from ._matching import TermDetector
from ._pii import Kind, personal_data_detector
from ._text.words import PLAIN, lazy

_ROUNDS = 5


@factory
def no_secrets() -> Check:
    """No API key, access token, private key or labelled password."""
    return DetectorCheck(SecretDetector(), {}).check


def redact(
    text: str,
    kinds: Sequence[Kind] | None = None,
    allow: str | Sequence[str] = (),
    *,
    terms: str | Sequence[str] = (),
) -> str:
    """Put a label such as `[redacted email]` in place of personal data, secrets and `terms`.

    Args:
        text: The text to clean.
        kinds: The kinds of personal data to replace, as for `no_pii`; all by default.
        allow: Values to leave in place, as for `no_pii`.
        terms: Words and phrases to replace too, as whole words in any case.

    Returns:
        A text that passes `no_pii` and `no_secrets`.

    Raises:
        TypeError: `text` is not a string.
        RubricError: Another argument is not valid.
    """
    if not isinstance(text, str):
        raise TypeError(f"redact takes text, not {type(text).__name__}; pass one field at a time")
    if written := as_texts("terms", terms):
        text = _replaced(text, TermDetector(written, whole_words=True, ignore_case=True))
    detectors = (SecretDetector(), personal_data_detector(kinds, allow))
    # Replacing one match can reveal another that touched it.
    for _ in range(_ROUNDS):
        before = text
        for detector in detectors:
            text = _replaced(text, detector)
        if text == before:
            return text
    return "[redacted]"


# What goes to judges and tickets is cleaned by a lower layer, which cannot import this one.
redact_secrets_with(lambda text: _replaced(text, SecretDetector()))


def _replaced(text: str, detector: Detector) -> str:
    parts, position = [], 0
    for start, end, kind in search(detector, text):
        parts += [text[position:start], f"[redacted {kind}]"]
        position = end
    return "".join([*parts, text[position:]])


class SecretDetector:
    """Finds credentials."""

    form = PLAIN

    def detections(self, text: str) -> Iterator[Detection]:
        return _secrets(text)

    def settled_until(self, text: str) -> int:
        header = text.find("-----BEGIN", max(len(text) - MAX_SPACED_LENGTH, 0))
        return min(last_token(text), len(text) if header < 0 else header)

    def column_label(self, name: str) -> str | None:
        """The label that the cells of a table's column get from its name."""
        found = _COLUMN.search(name)
        return None if found is None else "password" if found["password"] else "token"


# The first characters decide each match, so that a stream can be stopped in time.
_PREFIXED = {
    "API key": (
        r"sk-(?=[\w-]{0,60}[\dA-Z])(?:(?:proj|ant|or|svcacct|admin)-[\w-]{20}"
        r"|[\w-]{0,20}[^\W_]{20})"
        r"|[sr]k_(?:live|test)_\w{16}|whsec_\w{24}|AIza[\w-]{35}|SG\.[\w-]{22}\.[\w-]{20}"
        r"|(?:gsk_|xai-|pplx-|r8_)[^\W_]{32}|lsv2_(?:pt|sk)_\w{32}|GOCSPX-[\w-]{24}"
    ),
    "AWS access key": r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}(?![A-Za-z0-9])",
    "access token": (
        r"gh[pousr]_[^\W_]{30}|github_pat_\w{22}|glpat-[\w-]{20}|xox[abeprs]-\d[\w-]{9}"
        r"|xapp-\d-\w{8}"
        r"|(?:hf|npm)_[^\W_]{30}|pypi-AgE[\w-]{30}|ya29\.[\w-]{20}|shp(?:at|ss|ca)_[a-f0-9]{32}"
        r"|do[por]_v1_[a-f0-9]{40}|dapi[a-f0-9]{32}|\d{8,10}:AA[\w-]{33}"
        r"|hooks\.slack\.com/services/T\w{8,12}/B\w{8,12}/\w{20}"
    ),
    "JSON web token": r"(?<![_-])eyJ[\w-]{8,400}+\.ey[\w-]{8}[\w-]*+\.?",
}
_TOKEN = lazy(
    r"(?a)(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:"
    + "|".join(f"({pattern})" for pattern in _PREFIXED.values())
    + r")[\w-]*+"
)
_PRIVATE_KEY = lazy(
    r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]++|-(?!----))*(?:-----END [A-Z0-9 ]{0,40}-----)?"
)
_IN_URL = lazy(r"(?a)://[\w.%+-]{0,64}+:(?P<value>[!-.0-?A-~]{3,128}+)@")
_PASSWORD = (
    r"pass(?:word|wd|phrase|code|wort)|pwd|(?<![a-z])(?:pass|pw)(?=[\"']? ?[:=])|kennwort"
    r"|contraseña"
    r"|mot de passe|senha|wachtwoord|lösenord|hasło|şifre(?:niz)?|parola|пароль|密码|密碼"
    r"|パスワード|비밀번호"
)
_KEY = (
    r"secret(?:[ _-]?access)?(?:[ _-]?key)?|token|(?:api|access|account|private)[ _-]?key"
    r"|api-schlüssel|cl(?:é|ave)(?: de| d')? ?api|токен|api-ключ|密钥|令牌|apiキー"
)
_LABEL = lazy(
    r"(?i)(?=[abchklmpstwşпт密パ비令])"  # Quick to rule out elsewhere.
    rf"(?:(?P<password>{_PASSWORD})|{_KEY}|(?P<scheme>(?:bearer|authorization: basic) ))"
)
# "PASSWORD_PRIMARY" and "apiKeyV2" hold a secret. "password_file" and "tokenId" say where one is.
_ABOUT = (
    r"file|path|dir|ur[il]|endpoint|name|ids?|arn|ref|type|hint|policy|rules?|len(?:gth)?|size"
    r"|count"
    r"|limit|usage|m(?:in|ax)|ttl|expir[a-z]*|(?:cre|upd)ated|changed|at|date|time|hash|algo[a-z]*"
    r"|prefix|version|field|header|env|var|reset|protected|based|manager"
)
_SUFFIX = (
    rf"(?:(?:[_.-]|(?<=(?-i:[a-z]))(?=(?-i:[A-Z])))(?!(?:{_ABOUT})(?!(?-i:[a-z])))"
    r"(?-i:[A-Z][a-z]{1,15}+|[A-Z]{1,16}+|[a-z]{1,16}+)|[_.-]?\d{1,4}+){1,4}"
)
_COLUMN = lazy(rf"(?i)(?:(?P<password>{_PASSWORD})|{_KEY})(?:{_SUFFIX})?(?: ?\(\w+\))?\Z")
_VALUE_CHARACTER = r"[!#-&(-+\--:<-_a-~]"
# Between a label and its value: a suffix, "(production)" or "for the admin", then a sign or a verb.
_QUALIFIER = (
    rf"{_SUFFIX}(?: ?\([^()\n]{{1,30}}\))?|[ \t]?\([^()\n]{{1,30}}\)| #?\d\d?(?=\W)"
    r"| (?:for|of|on|to|für|de|del|para|pour|для)(?: [^\s:=]{1,30}){1,4}?"
)
_VERB = (
    r"(?:is|was|has been|will be)(?: now| still| currently)?(?: (?:re)?set| changed"
    r"| updated)?(?: to| as)?"
    r"|(?:(?:re)?set|changed|updated) to|ist|lautet|es|est|é|è"
)
_SIGN = (
    r"[ \t]{0,12}(?:=>|:=|->|[:=→是为は])|>(?=[^\s<]{6,200}</)| {0,40}\|| {0,3}\t| [—-](?= )"
    rf"| (?:{_VERB})(?: ?:|(?=\s))"
)
_LEAD = r"[ \t*]{0,40}+(?P<below>\r?\n(?:\s{0,8}```\w{0,10}\r?\n)?[\s>*]{0,12}+(?:- )?)?[\"'`「]?"
_CLOSERS = r"[\"'*`\]]{0,3}+"
_VALUE = rf"(?P<value>{_VALUE_CHARACTER}{{6,200}})"
_SIGNED = lazy(rf"(?i){_CLOSERS}(?:{_QUALIFIER})??{_CLOSERS}(?:{_SIGN}){_LEAD}{_VALUE}")
_UNSIGNED = lazy(rf"(?i){_CLOSERS}(?P<to> to)?(?=\s){_LEAD}{_VALUE}")
_CREDENTIAL = lazy(r"(?a)(?P<value>[\w.~+/=-]{16,200})")
_SETTING_VERB = lazy(r"(?i)(?:set|chang|updat)\w{0,4} (?:\w+ ){0,3}\Z")
_STAND_IN = lazy(
    r"(?i)^[<{\[%/]|^\$(?:[{(]|(?-i:[A-Z_\d]+|[a-z_]+\d?)$|env:)|^[\w.]*[(\[]|://|x{4}|\*{3}|\.{3}"
    r"|your|example|placeholder|redacted|_here|^(?:pass(?:word)?|pwd|secret)$"
    # An attribute or a file, such as "settings.db_password2" or "keys2.json".
    r"|^(?=[a-z_]+\.[a-z_])(?:self|this|os|config|cfg|settings|env|process|args|var|secrets)\."
    r"|^[a-z_]+\.[\w.]*(?:_|pass|pwd|key|token|secret)[\w.]*$|^[\w.-]+\.(?:txt|json|ya?ml|env"
    r"|pem|md)$"
)
# What is said about a secret: how it is stored, how long it is, or when it changed.
_DESCRIPTION = lazy(
    r"(?i)(?:(?:sha|md|aes|rsa|hs|rs|es|base|utf|pbkdf|argon|oauth|ed|x\.|fips"
    r"|pkcs#?)-?\d{1,5}(?:url|id|i|d)?"
    r"|hmac|2fa|[a-z]{2,12}-\d{1,3}(?=-[a-z])|\d{1,4}(?:\+|-\d{1,3})?-(?:char|bit|byte|digit|day"
    r"|hour|minute|month|word)[a-z]*)"
    r"(?:[-/](?:[a-z]{2,14}|sha\d+|\d{3}))*"
    r"|\d{4}([-/.])\d\d\1\d\d(?:T[\d:.+-]+Z?)?|\d\d?([-/.])(?:\d\d?|[a-z]{3})\2\d\d(?:\d\d)?"
    r"|\d\d?:\d\d(?::\d\d)?(?:[ap]m)?|v\d+(?:\.\d+)+"
)
_SOMETHING_ELSE = lazy(r"[\w-]+(?::$|=(?!=*$))|[^@]+@[\w-]+\.[a-z]{2}")
_REST = lazy(rf"{_VALUE_CHARACTER}*")
_LABEL_REACH = 120  # Within what a stream keeps of its text.
_MIN_TOKEN_LENGTH = 16
# Quick signs that a slower search may find something.
_LONG_WORD = lazy(r"[A-Za-z0-9_.-]{15}")
_LABEL_PART = lazy(
    r"pass|pw|secret|token|key|bearer|basic|kennw|senha|seña|wachtw|parola|api|lösen|hasło|şifre"
    r"|парол|токен|密|令牌|パス|비밀"
)


def _secrets(text: str) -> Iterator[Detection]:
    """The credentials in a text in the plain form."""
    kinds = list(_PREFIXED)
    for found in _TOKEN.finditer(text) if _LONG_WORD.search(text) else ():
        if "xxxxxxxx" not in found[0][:40].lower():
            yield Detection(*found.span(), kinds[(found.lastindex or 1) - 1])
    for found in _PRIVATE_KEY.finditer(text):
        yield Detection(*found.span(), "private key")
    for found in _IN_URL.finditer(text):
        if not _STAND_IN.search(found["value"]):
            yield Detection(*found.span("value"), "password")
    if _LABEL_PART.search(text.lower()):
        yield from _labelled(text)


def _labelled(text: str) -> Iterator[Detection]:
    end = 0
    for label in _LABEL.finditer(text):
        if label.end() >= end and (start := _value_start(label)) is not None:
            end = rest.end() if (rest := _REST.match(text, start)) else start
            yield Detection(start, end, "password" if label["password"] else "access token")


def _value_start(label: re.Match[str]) -> int | None:
    """Where the secret that a label names starts, if one follows it."""
    text = label.string
    for pattern in (_CREDENTIAL,) if label["scheme"] else (_SIGNED, _UNSIGNED):
        if (found := pattern.match(text, label.end())) is None:
            continue
        is_in_cell = "|" in text[label.end() : found.start("value")]
        value = found["value"].partition("|" if is_in_cell else "</")[0].rstrip(".*")
        if (
            found.start("value") - label.start() <= _LABEL_REACH
            and _looks_random(value, label["password"] is not None)
            and not (_STAND_IN.search(value) or _DESCRIPTION.fullmatch(value.rstrip(")!?:")))
            and (pattern is _CREDENTIAL or _belongs_to(label, found, value))
        ):
            return found.start("value")
    return None


def _belongs_to(label: re.Match[str], found: re.Match[str], value: str) -> bool:
    """The looser a value's tie to its label, the more it must look like a secret."""
    is_signed = "to" not in found.groupdict()
    if (found["below"] or not is_signed) and _SOMETHING_ELSE.match(value):
        return False
    before = label.string[max(label.start() - 30, 0) : label.start()]
    if is_signed or (found["to"] and _SETTING_VERB.search(before)):
        return True
    is_mixed = value not in (value.lower(), value.upper()) and any(map(str.isdigit, value))
    return is_mixed and len(value) >= 8


def _looks_random(value: str, is_password: bool) -> bool:
    """Unlike the words in "the password is incorrect" and "token: expired"."""
    has_digit = any(map(str.isdigit, value))
    if is_password:
        has_symbol = any(char in "!@#$%^&*" for char in value.rstrip("!"))
        return len(value) > 5 and (has_symbol or (has_digit and "-char" not in value))
    return len(value) >= _MIN_TOKEN_LENGTH and has_digit and not value.isdigit()
