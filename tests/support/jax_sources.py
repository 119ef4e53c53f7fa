"""A stand-in for JAX's repository, made from the published sdist."""

import re

from support import JAX
from support.running import write
from support.wheels import published, unpack


def unpack_jax(cache, folder):
    unpack(published(cache, "jax", JAX, sdist=True), folder)
    version = folder / "jax/version.py"
    # An sdist has its version written in, where a checkout works it out.
    unstamped = "_release_version: str | None = None"
    text = re.sub(r"(?m)^_release_version: str = .*", unstamped, version.read_text())
    version.write_text(re.sub(r"(?m)^(\s+old_version_string = ).*", rf'\1"{unstamped}"', text))
    (folder / "PKG-INFO").unlink()
    write(folder, {"build/build.py": "", "build/test-requirements.txt": "portpicker\n"})
