"""A script: `transfer.py URL FILE` downloads one file, or prints why not and fails.

It is a process of its own so that Requests finds the cell's proxies and netrc in the environment.
A login comes in the variable LOGIN, as in a URL.
"""

import os
import sys
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

LOGIN = "_JAXCI_LOGIN"
_CHUNK = 1 << 20


def main(url: str, target: Path) -> None:
    import requests
    import urllib3

    urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    user, _, password = map(unquote_to_bytes, os.environ.get(LOGIN, "").partition(":"))
    try:
        # Requests keeps the password from a redirect to another host.
        response = requests.get(
            url,
            auth=requests.auth.HTTPBasicAuth(user, password) if user else None,
            headers={"Accept-Encoding": "identity"},
            verify=_authorities(url),
            cert=os.environ.get("SSL_CLIENT_CERT"),
            timeout=float(os.environ.get("UV_HTTP_TIMEOUT") or 60),
            stream=True,
        )
        if not response.ok:
            sys.exit(f"HTTP Error {response.status_code}: {response.reason}")
        with target.open("wb") as file:
            # Some servers call a .tar.gz a gzip-encoded .tar, and the hash is that of the former.
            file.writelines(response.raw.stream(_CHUNK, decode_content=False))
    except urllib3.exceptions.HTTPError as error:
        sys.exit(f"the transfer broke off: {error}")
    except OSError as error:
        sys.exit(str(error))


def _authorities(url: str) -> str | bool:
    """The certificates that uv would trust. False for a host that it would not check."""
    import ssl

    address = urlsplit(url)
    if {address.netloc, address.hostname} & {*os.environ.get("UV_INSECURE_HOST", "").split()}:
        return False
    system = ssl.get_default_verify_paths()
    named = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return named or system.cafile or system.capath or True


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
