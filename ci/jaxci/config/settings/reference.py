"""Prints the table in docs/settings.md: `python -m jaxci.config.settings.reference`."""

from .declared import SETTINGS


def table() -> str:
    rows = ["| variable | takes | default | meaning |", "| --- | --- | --- | --- |"]
    for setting in SETTINGS.values():
        takes = setting.kind.expected.partition(" (also")[0]
        default = f"`{setting.default}`" if setting.default else ""
        secret = " It is never shown or recorded." if setting.secret else ""
        rows.append(f"| `{setting.name}` | {takes} | {default} | {setting.help}{secret} |")
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    print(table(), end="")
