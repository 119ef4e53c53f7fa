"""What a project's files say of its build: whether it is pure Python, and what it needs of the
repository beyond one commit, which is all that CI clones."""

import re
from pathlib import Path

from jaxci.config import Project
from jaxci.config.projects import discovery
from jaxci.system import files

_VERSION_FROM_GIT = re.compile(
    r"(?m)^[^#\n]*(tool\.setuptools[_-]scm|use_scm_version|metadata\.setuptools_scm|versioneer"
    r"|versioningit|dynamic[_-]versioning|git[_-]versioning|flit_scm|source\s*=\s*[\"'](vcs|scm))"
)
_NOT_BUILT = {"doc", "docs", "examples", "test", "tests"}
_LONGEST = 1 << 20
# Build backends that make native code only where the configuration holds one of these words.
_PURE_BACKENDS = ("flit_core.", "hatchling.", "poetry.core.", "setuptools.", "uv_build")
_SIGNS_OF_NATIVE_CODE = ("ext-modules", "'hooks'", "cmdclass", "'script'", "cython", "rust")
_VERSION_HOOK = re.compile(r"'hooks': \{'(vcs|version)': \{[^{}]*\}\}")


def is_pure(project: Project) -> bool:
    """Whether its wheels are sure to suit every Python and machine, without building them."""
    for source in project.wheel_sources:
        folder = project.root / source.path
        pyproject = discovery.read_pyproject(folder)
        system = pyproject.get("build-system", {})
        backend = str(system.get("build-backend", "setuptools.build_meta"))
        tools = [pyproject.get("tool", {}).get(name) for name in ("hatch", "setuptools", "poetry")]
        said = _VERSION_HOOK.sub("", repr([system.get("requires"), tools]).lower())
        if (
            not (source.is_pep517 and backend.startswith(_PURE_BACKENDS))
            or any((folder / name).exists() for name in ("setup.py", "build.py"))
            or any(sign in said for sign in _SIGNS_OF_NATIVE_CODE)
        ):
            return False
    return True


def needs_history(project: Project) -> bool:
    """Whether a wheel's version comes from git's tags."""
    folders = [project.root / source.path for source in project.own_wheel_sources]
    paths = [f / name for f in folders for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    return any(_VERSION_FROM_GIT.search(files.read_end(path, _LONGEST)) for path in paths)


def needs_submodules(project: Project) -> bool:
    """Whether there is one that native code could be built from, or that lies in a package."""
    top = files.repository_of(project.home) or project.home
    names = re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", files.read_end(top / ".gitmodules", _LONGEST))
    names = [name for name in names if _NOT_BUILT.isdisjoint(Path(name).parts)]
    if not names or project.profile.uses_bundled_suite:
        return False
    folders = (top / folder for name in names for folder in Path(name).parents)
    return not is_pure(project) or any((f / "__init__.py").is_file() for f in folders)
