"""A Docker daemon of the tests' own, and an image made from this machine's Debian packages."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import stack

PYTHON = "3.11"
# The last release for that Python.
JAX = "0.10.2"
_PROGRAMS = (
    *("sh", "bash", "git", "python3", "awk", "grep", "sed"),
    *("cat", "chmod", "cp", "dirname", "env", "ls", "mkdir", "rm", "sleep", "tr", "uname"),
)
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_IMAGE = "localhost/jaxci-test:1"
_ENGINE = pytest.StashKey()


@dataclass
class Engine:
    folder: Path

    @property
    def env(self):
        """What makes a client use this daemon, and no other."""
        return {
            "DOCKER_HOST": f"unix://{self.folder}/socket",
            "DOCKER_CONFIG": str(self.folder / "client"),
        }

    def settings(self, image):
        """What runs a cell in `image`. The daemon has no bridge, so the network is the host's."""
        return self.env | {
            "JAXCI_RUN_DOCKER_CONTAINER": "1",
            "JAXCI_DOCKER_IMAGE": image,
            "JAXCI_DOCKER_PULL": "never",
            "JAXCI_DOCKER_ARGS": "--network=host",
            "JAXCI_JAX_VERSION": JAX,
        }

    def run(self, *args, check=True, **options):
        env = {"PATH": os.environ["PATH"], **self.env}
        return subprocess.run(
            ["docker", *args], env=env, check=check, capture_output=True, text=True, **options
        )

    def containers(self):
        return self.run("ps", "--all", "--format", "{{.Names}}").stdout.split()

    def make_image(self, name, paths):
        """From `paths` of this machine, with the libraries that they load."""
        binaries = [p for path in paths for p in (path, *path.glob("lib-dynload/*.so"))]
        loaded = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
        libraries = map(Path, re.findall(r"(/\S+) \(0x", loaded))
        # Debian's /bin and /lib are links into /usr, and stay so.
        members = {path.parent.resolve() / path.name for path in (*paths, *libraries)}
        links = [path for path in map(Path, ("/bin", "/lib", "/lib64")) if path.is_symlink()]
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            archive, temporary = Path(scratch, "image.tar"), Path(scratch, "tmp")
            temporary.mkdir()
            temporary.chmod(0o1777)
            tar = ["tar", "--file", archive, "--hard-dereference"]
            for argv in (
                ["--create", "--dereference", *sorted(members)],
                ["--append", *links, "--directory", scratch, "tmp"],
            ):
                subprocess.run([*tar, *argv], check=True, capture_output=True)
            self.run("import", "--change", f"ENV PATH=/usr/local/bin:{_PATH}", str(archive), name)
        return name


@pytest.fixture(scope="module")
def engine(request):
    """One daemon for all of a process's modules, so that they share the image and its cache."""
    stash = request.config.stash
    if _ENGINE not in stash:
        held = ExitStack()
        request.config.add_cleanup(held.close)
        stash[_ENGINE] = held.enter_context(_started())
    yield stash[_ENGINE]
    if left := stash[_ENGINE].containers():
        stash[_ENGINE].run("rm", "--force", *left)


@contextmanager
def _started():
    dockerd = shutil.which("dockerd", path=f"{os.environ['PATH']}:{_PATH}")
    if not dockerd or not shutil.which("docker"):
        stack.missing("dockerd")
    if os.getuid():
        stack.refused("dockerd needs root")
    # Not pytest's folder: a socket's path must be short.
    folder = Path(tempfile.mkdtemp(prefix="jaxci-docker-", dir="/tmp"))
    folder.chmod(0o755)
    started = Engine(folder)
    (folder / "client/cli-plugins").mkdir(parents=True)
    if buildx := shutil.which("docker-buildx"):
        (folder / "client/cli-plugins/docker-buildx").symlink_to(buildx)
    (folder / "client/config.json").write_text("{}")
    config = {
        "hosts": [started.env["DOCKER_HOST"]],
        "data-root": f"{folder}/data",
        "exec-root": f"{folder}/exec",
        "pidfile": f"{folder}/pid",
        "bridge": "none",
        **dict.fromkeys(("iptables", "ip-forward", "ip-masq"), False),
    }
    (folder / "daemon.json").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        argv = [dockerd, "--config-file", folder / "daemon.json"]
        daemon = subprocess.Popen(argv, stdout=log, stderr=log, env={"PATH": _PATH})
    try:
        deadline = time.monotonic() + 60
        while started.run("version", check=False).returncode:
            if daemon.poll() is not None or time.monotonic() > deadline:
                stack.refused(f"dockerd did not start: {(folder / 'log').read_text()[-300:]}")
            time.sleep(0.1)
        yield started
    finally:
        daemon.terminate()
        daemon.wait()
        # Containers on the host's network leave this mounted.
        subprocess.run(["umount", folder / "exec/netns/default"], capture_output=True)
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="module")
def image(engine):
    """Debian's Python, Bash and git, with no pip, no compiler and no user accounts."""
    if not engine.run("image", "inspect", _IMAGE, check=False).returncode:
        return _IMAGE
    python = [Path(f"/usr/{part}/python{PYTHON}") for part in ("bin", "lib")]
    if not python[0].exists():
        stack.missing(f"Debian's python{PYTHON}")
    programs = [Path(shutil.which(name, path=_PATH)) for name in _PROGRAMS]
    # Wheels may take these for granted.
    system = ["stdc++.so.6", "gcc_s.so.1", "dl.so.2", "rt.so.1", "pthread.so.0", "util.so.1"]
    libraries = [path for name in system for path in Path("/usr/lib").glob(f"*-gnu/lib{name}")]
    name = engine.make_image(_IMAGE, [*python, *programs, *libraries])
    tried = engine.run("run", "--rm", "--pull=never", "--init", name, "sh", "-c", ":", check=False)
    if tried.returncode:
        engine.run("rmi", name, check=False)
        stack.refused(f"dockerd cannot run a container: {tried.stderr}")
    return name
