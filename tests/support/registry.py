"""An image registry on loopback, which Docker reaches without TLS."""

import json
import urllib.error
import urllib.request
from dataclasses import dataclass

import pytest

from support import stack

_MANIFESTS = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


@dataclass
class Registry:
    address: str
    """`127.0.0.1:PORT`, with which the names of its images begin."""

    def tags(self, repository):
        """`repository` is without the address. One that does not exist has none."""
        found = self._get(f"{repository}/tags/list")
        return sorted(found[0]["tags"] or []) if found else []

    def manifest(self, repository, tag_or_digest):
        return self._get(f"{repository}/manifests/{tag_or_digest}")[0]

    def digest(self, repository, tag):
        return self._get(f"{repository}/manifests/{tag}")[1]["Docker-Content-Digest"]

    def config(self, repository, tag_or_digest):
        """Of one architecture's image: its `architecture`, and its `config` with the labels."""
        blob = self.manifest(repository, tag_or_digest)["config"]["digest"]
        return self._get(f"{repository}/blobs/{blob}")[0]

    def _get(self, path):
        accepted = {"Accept": ", ".join(_MANIFESTS)}
        request = urllib.request.Request(f"http://{self.address}/v2/{path}", headers=accepted)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as got:
                return json.load(got), got.headers
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise
            return None


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    program = stack.program("docker-registry")
    folder, port = tmp_path_factory.mktemp("registry"), stack.free_port()
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": f"127.0.0.1:{port}"},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    with stack.server([program, "serve", folder / "config.yml"], port, folder / "log"):
        yield Registry(f"127.0.0.1:{port}")
