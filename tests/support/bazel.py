"""Real Bazel, a real executor behind mutual TLS, and a small workspace that needs no download."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import stack

RULES = """\
def _library(ctx):
    out = ctx.actions.declare_file(ctx.label.name + ".so")
    ctx.actions.run_shell(
        inputs = [ctx.file.src],
        outputs = [out],
        command = "cc -shared -fPIC {} -o {}".format(ctx.file.src.path, out.path),
        env = {"PATH": "/usr/bin:/bin"},
    )
    return DefaultInfo(files = depset([out]))

library = rule(_library, attrs = {"src": attr.label(allow_single_file = True)})

def _wheel(ctx):
    out = ctx.actions.declare_file("dist/{}-py3-none-linux_x86_64.whl".format(ctx.attr.stem))
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        outputs = [out],
        arguments = [file.path for file in ctx.files.srcs + [out]],
        command = 'python3 "$@"',
        env = {"PATH": "/usr/bin:/bin"},
    )
    return DefaultInfo(files = depset([out]))

wheel = rule(_wheel, attrs = {"stem": attr.string(), "srcs": attr.label_list(allow_files = True)})

def _shell_test(ctx):
    script = ctx.actions.declare_file(ctx.label.name + ".sh")
    ctx.actions.write(script, "#!/bin/sh\\n" + ctx.attr.script, is_executable = True)
    return DefaultInfo(executable = script)

shell_test = rule(_shell_test, test = True, attrs = {"script": attr.string()})
"""
PACK = """\
import base64, hashlib, pathlib, sys, zipfile

library, *more, out = map(pathlib.Path, sys.argv[1:])
name, version = out.name.split("-")[:2]
info = f"{name}-{version}.dist-info"
loader = b"import ctypes\\nANSWER = ctypes.CDLL(__path__[0] + '/native.so').answer()"
content = {
    f"{name}/native.so": library.read_bytes(),
    f"{name}/__init__.py": loader,
    f"{info}/METADATA": f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n".encode(),
    f"{info}/WHEEL": b"Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-linux_x86_64\\n",
}
for path in more:
    content[f"{info}/{path.name}" if path.suffix == ".txt" else path.name] = path.read_bytes()
record = f"{info}/RECORD,,\\n"
for path, data in content.items():
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    record += f"{path},sha256={digest},{len(data)}\\n"
with zipfile.ZipFile(out, "w") as archive:
    for path, data in {**content, f"{info}/RECORD": record}.items():
        archive.writestr(zipfile.ZipInfo(path), data)
"""
WORKSPACE = {
    "WORKSPACE": "",
    ".bazelrc": "common --noenable_bzlmod --experimental_repository_disable_download\n",
    "rules.bzl": RULES,
    "pack.py": PACK,
    "answer.c": "int answer(void) { return 42; }\n",
    "BUILD.bazel": """\
        load(":rules.bzl", "library", "wheel")
        library(name = "native", src = "answer.c")
        wheel(name = "wheel", stem = "demo-1.0", srcs = ["pack.py", ":native"])
        """,
    "pyproject.toml": '[tool.jaxci]\nwheels = [{ bazel = "//:wheel" }]\n',
}
_FRONT = """\
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off; client_max_body_size 0;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{front} ssl http2;
    ssl_certificate server.crt; ssl_certificate_key server.key;
    ssl_client_certificate ca.crt; ssl_verify_client on;
    location / {{ grpc_pass grpc://unix:{back}; }}
  }}
}}
"""


def stop_servers(cache):
    """Ends the Bazel servers that runs on this cache have started."""
    for path in cache.glob("*/workspaces/*/state/*/bazel/server/server.pid.txt"):
        with suppress(OSError, ValueError):
            pid = int(path.read_text())
            if str(cache).encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def bazel(shared_cache):
    yield stack.program("bazel")
    stop_servers(shared_cache)


@pytest.fixture(scope="module")
def executor(tmp_path_factory):
    casd, run, nginx = map(stack.program, ("buildbox-casd", "buildbox-run", "nginx"))
    sandbox = subprocess.run(
        [stack.program("bwrap"), "--unshare-all", "--bind", "/", "/", "true"],
        capture_output=True,
        text=True,
    )
    if sandbox.returncode:
        stack.refused(f"the executor's sandbox: {sandbox.stderr}")
    folder = tmp_path_factory.mktemp("rbe")

    def certify(name, *more):
        argv = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}", *more]
        argv += ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(
            [stack.program("openssl"), *argv], cwd=folder, check=True, capture_output=True
        )

    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify("ca")
    certify("stranger")
    certify("client", *signed)
    certify("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    front, back = stack.free_port(), stack.free_port()
    (folder / "nginx.conf").write_text(_FRONT.format(front=front, back=folder / "casd"))
    (folder / "cas").mkdir()
    system = [
        path
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives")
        if Path(path).exists()
    ]
    argv = [casd, f"--bind=127.0.0.1:{back}", f"--buildbox-run={Path(run).resolve()}", "--jobs=2"]
    argv += [f"--bind=unix:{folder}/casd"]
    argv += [f"--runner-arg=--bind-mount={path}:{path}" for path in system]
    front_command = [nginx, "-p", folder, "-c", "nginx.conf"]
    with (
        stack.server(
            [*argv, "--local-server-instance=team", folder / "cas"], back, folder / "casd.log"
        ),
        stack.server(front_command, front, folder / "nginx.log"),
    ):
        env = {
            "JAXCI_RBE_ENDPOINT": f"grpcs://127.0.0.1:{front}",
            "JAXCI_RBE_INSTANCE": "team",
            "JAXCI_RBE_CA": str(folder / "ca.crt"),
            "JAXCI_RBE_CERT": str(folder / "client.crt"),
            "JAXCI_RBE_KEY": str(folder / "client.key"),
        }
        yield SimpleNamespace(folder=folder, env=env, front_command=front_command)
