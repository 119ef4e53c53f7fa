"""Addresses of pages that show what has changed between two commits, or two releases."""

import re

_ON_GITHUB = re.compile(
    r"(?:https://|ssh://git@|git@)github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?"
)
_RELEASE = re.compile(r"\d+(\.\d+)*")
# For each, its repository, and what its tags have before the version.
_TAGGED = {
    **dict.fromkeys(("jax", "jaxlib"), ("jax-ml/jax", "jax-v")),
    "numpy": ("numpy/numpy", "v"),
    "scipy": ("scipy/scipy", "v"),
    "ml-dtypes": ("jax-ml/ml_dtypes", "v"),
    "flax": ("google/flax", "v"),
    "optax": ("google-deepmind/optax", "v"),
    "chex": ("google-deepmind/chex", "v"),
    "equinox": ("patrick-kidger/equinox", "v"),
    "jaxtyping": ("patrick-kidger/jaxtyping", "v"),
    "setuptools": ("pypa/setuptools", "v"),
    "pytest": ("pytest-dev/pytest", ""),
}


def between_commits(url: str, old: str, new: str) -> str:
    """Empty for a repository that is not on GitHub."""
    hosted = _ON_GITHUB.fullmatch(url)
    return f"https://github.com/{hosted[1]}/compare/{old}...{new}" if hosted else ""


def between_releases(name: str, old: str, new: str) -> str:
    """For a package whose tags are not known, its list of releases."""
    if not (_RELEASE.fullmatch(old) and _RELEASE.fullmatch(new) and re.fullmatch(r"[\w.-]+", name)):
        return ""
    if name not in _TAGGED:
        return f"https://pypi.org/project/{name}/#history"
    repository, tag = _TAGGED[name]
    ordered = sorted((old, new), key=lambda version: [*map(int, version.split("."))])
    return f"https://github.com/{repository}/compare/{'...'.join(tag + each for each in ordered)}"
