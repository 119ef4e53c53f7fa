"""Makes small wheels, native ones too, and downloads published files."""

import base64
import hashlib
import shlex
import subprocess
import tarfile
import zipfile
from pathlib import Path

from jaxci.cell.provision import choose_installer
from jaxci.cell.venvs.request import Request
from jaxci.cell.venvs.resolver import Resolver
from jaxci.config.settings import values
from jaxci.system import Cache, Journal, Runner
from support import PYTHON
from support.running import clean_environment


def make_wheel(
    folder,
    name,
    version,
    files=None,
    *,
    tag="py3-none-any",
    requires=(),
    entry_points="",
    summary="",
):
    stem = f"{name.replace('-', '_')}-{version}"
    info = f"{stem}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    metadata += [f"Summary: {summary}\n"] if summary else []
    pure = str(tag.endswith("any")).lower()
    members = {
        **(files or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"}),
        f"{info}/METADATA": "".join(metadata + [f"Requires-Dist: {r}\n" for r in requires]),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
        f"{info}/entry_points.txt": entry_points,
    }
    members = {k: v.encode() if isinstance(v, str) else v for k, v in members.items()}
    record = "".join(f"{k},sha256={_hash(v)},{len(v)}\n" for k, v in members.items())
    members[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(zipfile.ZipInfo(member), content)
    return path


def _hash(content):
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def shared_library(folder, name, code, flags=""):
    folder.mkdir(parents=True, exist_ok=True)
    argv = [
        "cc",
        "-shared",
        "-fPIC",
        "-x",
        "c",
        "-",
        "-x",
        "none",
        f"-Wl,-soname,{name}",
        "-o",
        name,
    ]
    subprocess.run([*argv, *shlex.split(flags)], input=code, text=True, cwd=folder, check=True)
    return folder / name


def published(cache_folder, name, version, *, sdist=False):
    """A file from the package index, by the user's own index settings."""
    environ, here = clean_environment(), Path.cwd()
    runner = Runner(Journal(), environ)
    installer = choose_installer(
        PYTHON, here, values.load(home=here, start=here, environ=environ), runner
    )
    with Cache(cache_folder, runner.journal) as cache:
        resolver = Resolver(installer, cache, runner)
        request = Request([f"{name}=={version}"], sdist_of=name * sdist, dependencies=False)
        pin = resolver.resolve(request)[name]
        return resolver.fetch(pin.sdist if sdist else pin.wheel, name)[0]


def unpack(sdist, folder):
    with tarfile.open(sdist) as archive:
        for member in archive:
            if member.isfile():
                target = folder.joinpath(*Path(member.name).parts[1:])
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(archive.extractfile(member).read())
