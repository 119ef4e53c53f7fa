"""Keeps secrets out of everything that jaxci prints or stores."""

import hashlib
import json
import operator
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from itertools import takewhile
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
# `ssh://git@` is no secret, and a replay needs the address whole.
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@[^@/]*(?:/|$))([^/\s\"']{1,2000})(?=@)")
_URL_TOKEN = re.compile(
    r"([?&](?:amp;)?(?:[\w-]{0,40}(?:token|secret|password|signature|credential)"
    r"|(?:api|access|auth|private)?[_-]?key|sig|auth|jwt)=)([\w%+/.~:-]{8,}={0,2})",
    re.IGNORECASE,
)
_HEADER_OPTION = re.compile(r"_header[= ]['\"]?[\w-]+=['\"]?([^'\"]+?)(?=['\"]|\s+--|\s*$)")
_SECRET_NAME = re.compile(
    r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|TOKEN(?![A-Z])|[A-Z]TOKENS|KEY(_|$)"
    r"|(?<!BY)(?<!COM)PASS(_|$)|(^|_)PAT(_|$)|.(?<!OLD)PWD$|_AUTH$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR)$", re.IGNORECASE)
# Masking a shorter value, such as "1" or "true", would garble every log.
_SHORTEST = 8
# How much of one end of a secret is masked where it stands alone, and beside an ellipsis.
_SHORTEST_END, _SHORTEST_CUT_END = 16, 4
# A path, an address or a sentence. Base64 has slashes too, and no dot, hyphen or underscore.
_HAS_COMMON_ENDS = re.compile(r" |/.*[._-]|[._-].*/")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----")
_ELLIPSIS = re.compile(r"(\.\.\.|…|\[\d+ chars\])")


class Redactor:
    """Masks known secret values, and the credentials and tokens in any URL."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._public: set[str] = set()
        self._forms: list[str] = []
        self._told: set[str] = set()

    def add(self, secret: str) -> None:
        # Output is filtered a line at a time, so each line of a PEM block is a secret of its own.
        found = {line.strip() for line in secret.splitlines()}
        if new := {line for line in found if len(line) >= _SHORTEST} - self._secrets:
            self._secrets |= new
            self._update()

    def allow(self, text: str) -> None:
        """Keeps `text` and its parts from being masked, whatever variable holds them."""
        self._public.add(text)
        self._update()

    def add_environment(self, environ: Mapping[str, str | None]) -> None:
        """Learns the values of variables with secret-like names, and the passwords in URLs."""
        for name, value in environ.items():
            if not value:
                continue
            if _is_named_secret(name, value):
                self.add(value)
            for header in _HEADER_OPTION.findall(value):
                self.add(header)
            passwords = [login.rpartition(":")[2] for login in _URL_CREDENTIALS.findall(value)]
            for secret in (*passwords, *(token for _, token in _URL_TOKEN.findall(value))):
                self.add(secret)
                self.add(unquote(secret))

    def news(self) -> list[str]:
        """The secrets that were learnt since the last call."""
        found = [secret for secret in self._forms if secret in self._secrets - self._told]
        self._told.update(found)
        return found

    @property
    def digest(self) -> str:
        """Changes when what is masked does."""
        return hashlib.sha256(ascii(self._forms).encode()).hexdigest()[:8]

    def __call__(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        for form in self._forms:
            if len(form) > _SHORTEST_END and not _HAS_COMMON_ENDS.search(form):
                text = _without_ends(text, form)
        if self._forms and _ELLIPSIS.search(text):
            text = self._without_cut_ends(text)
        if "?" in text or "&" in text:
            text = _URL_TOKEN.sub(rf"\g<1>{MASK}", text)
        return without_logins(text)

    def finds_secret(self, text: str) -> bool:
        """For what a mask would spoil, and so is left out whole. Pytest lowers keywords' case."""
        lowered = text.lower()
        if any(form.lower() in lowered for form in self._forms):
            return True
        return self(text) != text or bool(_PRIVATE_KEY.search(text))

    def _update(self) -> None:
        secrets = (s for s in self._secrets if not any(s in text for text in self._public))
        forms = {form for secret in secrets for form in _forms_of(secret)}
        self._forms = sorted(forms, key=lambda form: (-len(form), form))

    def _without_cut_ends(self, text: str) -> str:
        """Pytest and unittest shorten a long value to its two ends."""
        parts = _ELLIPSIS.split(text)
        for place in range(1, len(parts), 2):
            before, after = parts[place - 1], parts[place + 1]
            head = max(_overlap(before, form) for form in self._forms)
            tail = max(_overlap(form, after) for form in self._forms)
            parts[place - 1] = before[:-head] + MASK if head else before
            parts[place + 1] = MASK + after[tail:] if tail else after
        return "".join(parts)


def _forms_of(secret: str) -> Iterator[str]:
    """As it is, and as `repr`, JSON, a shell and a URL write it."""
    raw = secret.encode(errors="surrogateescape")
    yield from (secret, quote(raw), quote(raw, safe=""), quote_plus(raw), repr(raw)[2:-1])
    yield secret.replace("/", "\\/")
    yield shlex.quote(f"{secret} ")[1:-2]
    for once in _escaped(secret):
        yield once
        yield from _escaped(once)


def _escaped(text: str) -> set[str]:
    # Whether `repr` escapes a quote depends on the text around the secret.
    return {
        repr(text)[1:-1],
        repr(f"\"'{text}")[4:-1],
        ascii(text)[1:-1],
        json.dumps(text)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
    }


def _without_ends(text: str, secret: str) -> str:
    """A line can be cut within a secret, and a diff can skip its start."""
    head, tail = secret[:_SHORTEST_END], secret[-_SHORTEST_END:]
    while (start := text.find(head)) >= 0 and MASK not in head:
        length = _shared_start(secret, text[start : start + len(secret)])
        text = text[:start] + MASK + text[start + length :]
    while (end := text.find(tail) + len(tail)) >= len(tail) and MASK not in tail:
        found = text[max(end - len(secret), 0) : end]
        length = _shared_start(secret[::-1], found[::-1])
        text = text[: end - length] + MASK + text[end:]
    return text


def _shared_start(first: str, second: str) -> int:
    """How many characters both start with."""
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def _overlap(first: str, second: str) -> int:
    """The length of the longest end of `first` that `second` starts with, unless it is short."""
    if len(second) < _SHORTEST_CUT_END:
        return 0
    end = first[-len(second) :]
    start = -1
    while (start := end.find(second[:_SHORTEST_CUT_END], start + 1)) >= 0:
        if second.startswith(end[start:]):
            return len(end) - start
    return 0


def _is_named_secret(name: str, value: str) -> bool:
    """A key's file is no secret, and a key in base64 can start with a slash too."""
    is_path = _NAMES_A_PLACE.search(name) or (value.startswith("/") and os.path.lexists(value))
    return bool(_SECRET_NAME.search(name)) and not is_path


def without_logins(text: str) -> str:
    """Masks the credentials in URLs and nothing else, so that it can be part of a cache's key."""
    return _URL_CREDENTIALS.sub(MASK, text) if "@" in text else text


# One for the process: a secret that any step has learnt must stay hidden in all later output.
redact = Redactor()


def is_secret(name: str, value: str) -> bool:
    """Whether a variable is a secret, even one that is too short to be masked in all output."""
    is_named = _is_named_secret(name, value) and not os.path.lexists(value)
    return is_named or redact(value) != value
