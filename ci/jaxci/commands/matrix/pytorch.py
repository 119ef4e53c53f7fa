"""The matrix in the fields of PyTorch's generator: an entry for each wheel that a user installs."""

import re
import shlex
from collections.abc import Mapping, Sequence

from jaxci.cell.dependencies.jax_set import nightly_index
from jaxci.cell.venvs.request import with_extras
from jaxci.config import Project, Settings
from jaxci.config.projects import discovery
from jaxci.config.projects.project import static_name
from jaxci.config.settings.urlref import without_login
from jaxci.system import ProjectError, files
from . import rows
from .schema import DEFAULT_ARCH, TOOLS, Combination, Loader, Row, settings_of


def entries(
    chosen: Sequence[Combination], project: Project, load: Loader, registries: Mapping[str, str]
) -> list[dict[str, object]]:
    cells = [leg for leg in chosen if leg.cell.job not in TOOLS]
    ordered = sorted(cells, key=lambda leg: project.pythons.index(leg.cell.python))
    builders = rows.with_containers([_builder(leg) for leg in ordered], registries)
    found: dict[object, dict[str, object]] = {}
    for leg, builder in zip(ordered, builders, strict=True):
        entry = _entry(leg, builder, project, settings_of(leg, load))
        found.setdefault(entry["build_name"], entry)
    return list(found.values())


def _builder(leg: Combination) -> Row:
    return rows.make(leg, leg.cell, "", leg.builder.under(leg.layer.build.host), {})


def _entry(
    leg: Combination, builder: Row, project: Project, settings: Settings
) -> dict[str, object]:
    python, name, channel = leg.cell.python, leg.cell.backend, leg.choices["channel"]
    backend = project.backend(name, settings, "test")
    version = settings[rows.VERSIONS[name]] if name in rows.VERSIONS else ""
    is_usual = leg.arch == DEFAULT_ARCH
    kind = name if is_usual else f"{name}-{leg.arch.replace('arm64', 'aarch64')}"
    package_type = "manywheel" if is_usual else "wheel"
    usual_image = backend.container.image.replace("{python}", python.rstrip("t"))

    folders = [project.root / source.path for source in project.own_wheel_sources]
    own = [static_name(discovery.read_pyproject(folder)) for folder in folders]
    packages = [*filter(None, own), with_extras("jax", backend.jax_extras)]
    packages += [p if isinstance(p, str) else p.requirement for p in backend.packages]
    words = list(dict.fromkeys(packages))
    if channel != "release":
        words = ["--pre", *words, "--extra-index-url", without_login(nightly_index(settings))]
    return {
        "python_version": python,
        "gpu_arch_type": kind,
        "gpu_arch_version": version,
        "desired_cuda": f"cu{version.replace('.', '')}" if name == "cuda" else name + version,
        "container_image": builder.container or usual_image,
        "package_type": package_type,
        "build_name": f"{package_type}-py{python}-{kind}{version}".replace(".", "_"),
        "validation_runner": leg.layer.job.host.runner or "",
        "installation": shlex.join(["pip3", "install", *words]),
        "channel": channel,
        "upload_to_base_bucket": "no",
        "stable_version": _version(project),
        "use_split_build": False,
    }


def _version(project: Project) -> str:
    """Empty where only a build would tell."""
    if not project.profile.has_jax_sources:
        return str(project.pyproject.get("project", {}).get("version", ""))
    source = files.read_text(project.root / "jax/version.py", ProjectError)
    found = re.search(r"^_version = ['\"](.+?)['\"]", source, re.MULTILINE)
    return found[1] if found else ""
