"""Mutual TLS: the certificates and the key as Bazel wants them, in a private folder."""

import os
from pathlib import Path

from jaxci.config import Settings, declared
from jaxci.config.settings import kinds
from jaxci.config.settings.declared import Setting
from jaxci.system import Command, Runner, SettingsError, files
from jaxci.system.redaction import redact

_FLAGS = (
    (declared.RBE_CA, "tls_certificate", "CERTIFICATE-----"),
    (declared.RBE_CERT, "tls_client_certificate", "CERTIFICATE-----"),
    (declared.RBE_KEY, "tls_client_key", "PRIVATE KEY-----"),
)
_CONVERT = "openssl pkcs8 -topk8 -nocrypt -in KEY"


def tls_options(settings: Settings, private: Path, runner: Runner) -> list[str]:
    if bool(settings[declared.RBE_CERT]) != bool(settings[declared.RBE_KEY]):
        raise SettingsError("mutual TLS needs both JAXCI_RBE_CERT and JAXCI_RBE_KEY; one is empty")
    options = []
    for setting, flag, marker in _FLAGS:
        if settings[setting]:
            text = _pem(setting, settings, marker)
            if setting is declared.RBE_KEY:
                text = _as_pkcs8(text, private, runner)
            options.append(f"--{flag}={_write(private / f'{flag}.pem', text)}")
    return options


def _pem(setting: Setting[str], settings: Settings, marker: str) -> str:
    value = settings[setting]
    if kinds.is_pem(value):
        # Secret stores often keep the text on one line.
        text = value.replace("\\n", "\n")
    elif os.access(value, os.R_OK):
        text = files.read_text(Path(value), SettingsError)
    else:
        # Not shown, since it may be a mangled key.
        raise SettingsError(f"{setting.name} is neither PEM text nor the path of a readable file")
    if setting.secret:
        redact.add(text)
    if marker not in text:
        raise SettingsError(f"{setting.name} holds no {marker.strip('-').lower()} in PEM form")
    return "".join(f"{line.strip()}\n" for line in text.splitlines())


def _as_pkcs8(key: str, private: Path, runner: Runner) -> str:
    """Bazel reads no other form, and says only that the file has no valid key."""
    if "ENCRYPTED" in key:
        raise SettingsError("JAXCI_RBE_KEY has a passphrase", hint=f"`{_CONVERT}` removes it.")
    if "-----BEGIN PRIVATE KEY-----" in key:
        return key
    given = _write(private / "given.pem", key)
    converted = runner.query(Command([*_CONVERT.split()[:-1], given], private))
    if converted.status:
        raise SettingsError(
            "JAXCI_RBE_KEY is not in PKCS#8 form, and openssl is missing or could not convert it",
            hint=f"`{_CONVERT}` prints it in that form.",
        )
    redact.add(converted.stdout)
    return converted.stdout


def _write(path: Path, text: str) -> Path:
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(text)
    return path
