"""Keeps secrets out of everything that jaxci prints or stores."""

import os
import re
from collections.abc import Mapping

MASK = "***"
# `ssh://git@` is no secret, and a replay needs the address whole.
_URL_CREDENTIALS = re.compile(r"(?<=://)(?!git@[^@/]*(?:/|$))([^/\s\"']{1,2000})(?=@)")
_HEADER_OPTION = re.compile(r"_header[= ]['\"]?[\w-]+=['\"]?([^'\"]+?)(?=['\"]|\s+--|\s*$)")
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|APIKEY|KEY|PAT)(_|$)", re.IGNORECASE
)
# Masking a shorter value, such as "1" or "true", would garble every log.
_SHORTEST = 8


class Redactor:
    """Masks known secret values, and the credentials of any URL."""

    def __init__(self) -> None:
        self._secrets: list[str] = []
        self._told: set[str] = set()

    def add(self, secret: str) -> None:
        # Output is filtered a line at a time, so each line of a PEM block is a secret of its own.
        found = {line.strip() for line in secret.splitlines()}
        found = {line for line in found if len(line) >= _SHORTEST}
        self._secrets = sorted({*self._secrets, *found}, key=len, reverse=True)

    def add_environment(self, environ: Mapping[str, str]) -> None:
        """Learns the values of variables with secret-like names, and the passwords in URLs."""
        for name, value in environ.items():
            if _SECRET_NAME.search(name) and not value.startswith("/"):
                self.add(value)
            for header in _HEADER_OPTION.findall(value):
                self.add(header)
            for credentials in _URL_CREDENTIALS.findall(value):
                self.add(credentials.rpartition(":")[2])

    def news(self) -> list[str]:
        """The secrets that were learnt since the last call."""
        found = [secret for secret in self._secrets if secret not in self._told]
        self._told.update(found)
        return found

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return _URL_CREDENTIALS.sub(MASK, text) if "@" in text else text


# One for the process: a secret that any step has learnt must stay hidden in all later output.
redact = Redactor()


def is_secret(name: str, value: str) -> bool:
    """Of a variable. This also catches values that are too short to be masked in all output."""
    is_named = bool(_SECRET_NAME.search(name)) and not os.path.lexists(value)
    return is_named or redact(value) != value
