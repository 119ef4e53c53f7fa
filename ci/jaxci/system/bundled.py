"""Where the data that ships with jaxci lies: `envs/` and `build/`."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds them inside the package. A checkout, or an editable install, has them at its root.
_ROOT = PACKAGE / "data" if (PACKAGE / "data").is_dir() else PACKAGE.parents[1]

ENVS = _ROOT / "envs"
BUILD = _ROOT / "build"
