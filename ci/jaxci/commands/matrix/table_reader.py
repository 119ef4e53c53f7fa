"""Checks `[tool.jaxci.matrix]`, and loads it."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from jaxci.config import Project, declared
from jaxci.config.projects import discovery
from jaxci.config.projects.project import NO_SUITE
from jaxci.config.settings import kinds
from jaxci.config.settings.declared import Setting
from jaxci.system import ProjectError, did_you_mean, tables
from jaxci.system.redaction import redact
from jaxci.system.tables import Declaration, Table
from .schema import MAX_ROWS, STAGES, Host, JobConfig, Label, Layer, Matrix, Per, Rule

WHERE = "tool.jaxci.matrix"
_HOST_KEYS = Host.__struct_encode_fields__
_OWN_KEYS: tuple[str, ...] = (
    "group",
    "axis",
    "registry",
    "exclude",
    "shards",
    "blocking",
    "build",
    "per",
)
_OWN_KEYS += _HOST_KEYS
_CELL_AXES = ("job", "python", "backend")
# These follow from a row's axes and shards, but for the folders, which are the workflow's.
_NOT_FOR_ROWS = (
    *(declared.PYTHON, declared.LEG, declared.SHARD),
    *(declared.HERMETIC_PYTHON_VERSION, declared.IMAGE_BACKEND, declared.IMAGE_ARCH),
    declared.PERF_BACKEND,
    *(declared.PROJECT_DIR, declared.ARTIFACTS_DIR, declared.OUTPUT_DIR),
)
SETTINGS = {s.key: s for s in declared.SETTINGS.values() if s not in _NOT_FOR_ROWS}
# An axis of the project's own can have one of these names, and then hides the setting.
_MAY_BE_AXES = (
    *("suite", "resolution", "as-of", "packaging", "processes"),
    *("with", "extras", "groups"),
)
_LISTS = (kinds.LIST, kinds.WORDS)
_MAX_TABLES = 1000
_Tables = dict[str, Table]
_Runners = dict[str, Label | list[Label]]


class _Split(Declaration, frozen=True):
    shards: Annotated[int, Meta(ge=1, le=MAX_ROWS)] | None = None
    blocking: bool | None = None
    build: Table | bool | None = None


def load(project: Project) -> Matrix:
    table = tables.read(Path(__file__).with_name("defaults.toml"))
    table = tables.overlay(table, project.config.matrix)
    groups = tables.convert(table.pop("group", {}), _Tables, f"{WHERE}.group")
    axes = tables.convert(table.pop("axis"), dict[str, _Tables], f"{WHERE}.axis")
    registries = tables.convert(table.pop("registry", {}), dict[str, str], f"{WHERE}.registry")
    runners = tables.convert(table.pop("runners", {}), _Runners, f"{WHERE}.runners")
    # An axis can have this name too.
    has_rbe = "rbe" in axes or tables.convert(table.pop("rbe", True), bool, f"{WHERE}.rbe")
    if len(groups) + len(axes) > _MAX_TABLES:
        raise ProjectError(
            f"{WHERE} has more than {_MAX_TABLES:,} groups and axes",
            hint=f"GitHub runs at most {MAX_ROWS} rows.",
        )
    keys = {*_OWN_KEYS, *_CELL_AXES, *SETTINGS} - {*_MAY_BE_AXES}
    if taken := [name for name in axes if name in keys]:
        raise ProjectError(
            f"{WHERE}.axis.{taken[0]} has the name of another key",
            hint=f"Choose another name. One backend's runner goes in [{WHERE}.group.BACKEND].",
        )
    # A group called tpu that tested the CPU would be green under the wrong name.
    if "backend" not in table:
        for name in groups.keys() & {*project.backends}:
            groups[name].setdefault("backend", name)
    own = tables.at(discovery.read_pyproject(project.home), "tool", "jaxci", "matrix")
    reader = TableReader(project, axes, groups)
    layers = {
        name: reader.layer(group, f"{WHERE}.group.{name}", tables.at(own, "group", name))
        for name, group in groups.items()
    }
    named = {
        axis: {n: reader.value(t, f"{WHERE}.axis.{axis}.{n}") for n, t in values.items()}
        for axis, values in axes.items()
    }
    return Matrix(reader.layer(table, WHERE, own), layers, named, registries, runners, has_rbe)


@dataclass(frozen=True)
class TableReader:
    project: Project
    named: Mapping[str, Collection[str]]
    groups: Collection[str]

    def layer(self, table: Table, where: str, own: Collection[str]) -> Layer:
        """Loads one table. `own` has the keys that the user wrote. The others are a profile's,
        whose Pythons and backends a fork may have dropped."""
        rest, axes = dict(table), {}
        for key, value in table.items():
            if key in (*_CELL_AXES, "suite", *self.named) or _varies(key, value):
                del rest[key]
                axes[key] = self.values(key, value, f"{where}.{key}", strict=key in own)
        rules = tables.convert(rest.pop("exclude", []), list[Table], f"{where}.exclude")
        exclude = [self.rule(rule, f"{where}.exclude", strict="exclude" in own) for rule in rules]
        return replace(self.value(rest, where), axes=axes, exclude=exclude)

    def value(self, table: Table, where: str) -> Layer:
        rest = dict(table)
        given = {key: rest.pop(key) for key in _Split.__struct_fields__ if key in rest}
        split = tables.convert(given, _Split, where)
        layer = Layer(self._job(rest, where), shards=split.shards, blocking=split.blocking)
        if not isinstance(split.build, dict):
            return replace(layer, builds_apart=split.build)
        build = dict(split.build)
        if "per" in build:
            per = tables.convert(build.pop("per"), list[Per], f"{where}.build.per")
            layer = replace(layer, per=per)
        return replace(layer, build=self._job(build, f"{where}.build"))

    def rule(self, table: Table, where: str, *, strict: bool) -> Rule:
        if not table:
            raise ProjectError(f"{where} has an empty table, which would match every row")
        known = [*_CELL_AXES, "group", *self.named, *SETTINGS]
        if unknown := [key for key in table if key not in known]:
            axes = ", ".join([*_CELL_AXES, "group", *self.named])
            hint = did_you_mean(unknown[0], known) or f"It takes {axes}, or a setting."
            raise ProjectError(f"{where} cannot choose rows by {unknown[0]}", hint=hint)
        return {
            key: self.values(key, value, f"{where}: {key}", strict=strict)
            for key, value in table.items()
        }

    def values(self, key: str, given: object, where: str, *, strict: bool) -> list[str]:
        items = given if isinstance(given, list) else [given]
        if key in SETTINGS and key not in ("suite", *self.named):
            return list(dict.fromkeys(_setting_text(SETTINGS[key], i, where) for i in items))
        known = {
            "suite": [NO_SUITE, *self.project.suites],
            **self.named,
            "group": self.groups,
            "job": STAGES,
            "python": self.project.pythons,
            "backend": self.project.backends,
        }[key]
        aliases = _ends(self.project.pythons) if key == "python" else {}
        texts = [aliases.get(text, text) for text in (_text(item, where) for item in items)]
        unknown = [text for text in texts if text not in known]
        if unknown and (strict or key not in _CELL_AXES):
            hint = f"The project has {', '.join([*known, *aliases]) or 'none'}."
            if key in ("python", "backend"):
                hint += f" `{key}s` under [tool.jaxci] changes that."
            raise ProjectError(f"{where} cannot be {unknown[0]}", hint=hint)
        return list(dict.fromkeys(text for text in texts if text in known))

    def _job(self, table: Table, where: str) -> JobConfig:
        settings = {}
        for key, value in table.items():
            if key in _HOST_KEYS:
                continue
            if key not in SETTINGS:
                raise ProjectError(f"{where} has no key {key}", hint=self._advice(key))
            if _varies(key, value):
                raise ProjectError(f"{where}.{key} takes one value", hint="A group takes a list.")
            if key == "suite":
                raise ProjectError(f"{where} cannot choose a suite", hint="A group can.")
            settings[SETTINGS[key].name] = _setting_text(SETTINGS[key], value, f"{where}.{key}")
        host = {key: value for key, value in table.items() if key in _HOST_KEYS}
        return JobConfig(tables.convert(host, Host, where), settings)

    def _advice(self, key: str) -> str:
        known = [*_OWN_KEYS, *_CELL_AXES, *self.named, *SETTINGS]
        if key in known:
            return "It belongs in another table: see docs/configuration.md."
        return did_you_mean(key, known) or f"An axis is declared under [{WHERE}.axis.{key}]."


def _ends(pythons: Sequence[str]) -> dict[str, str]:
    ordinary = [python for python in pythons if not python.endswith("t")] or pythons
    ordered = sorted(ordinary, key=lambda python: int(re.findall(r"\d+", python)[1]))
    return {"oldest": ordered[0], "newest": ordered[-1]}


def _varies(key: str, value: object) -> bool:
    """A list is an axis, unless the setting's one value is a list."""
    return isinstance(value, list) and key in SETTINGS and SETTINGS[key].kind not in _LISTS


def _text(value: object, where: str) -> str:
    if isinstance(value, float):
        raise ProjectError(
            f"{where} is the number {value}", hint="Put a version in quotes, or 3.10 is 3.1."
        )
    if not isinstance(value, str | int):
        raise ProjectError(f"{where} cannot be a {type(value).__name__.replace('dict', 'table')}")
    return str(int(value) if isinstance(value, bool) else value).strip()


def _setting_text(setting: Setting[Any], value: object, where: str) -> str:
    if isinstance(value, list) and setting.kind in _LISTS:
        join = shlex.join if setting.kind is kinds.WORDS else ",".join
        value = join([_text(item, where) for item in value])
    text = str(value) if setting.kind is kinds.SECONDS else _text(value, where)
    if setting.secret or redact(text) != text:
        raise ProjectError(
            f"{where} is a secret, and a matrix is printed in the log",
            hint=f"Give the job {setting.name} from the workflow's secrets.",
        )
    try:
        parsed = setting.kind.parse(text)
    except ValueError:
        hint = f"It takes {setting.kind.expected}."
        raise ProjectError(f"{where} cannot be {text!r}", hint=hint) from None
    return str(int(parsed)) if setting.kind is kinds.SWITCH else text
