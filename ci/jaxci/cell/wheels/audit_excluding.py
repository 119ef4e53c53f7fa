"""A script: `audit_excluding.py WHEEL LIBRARY…` prints what a wheel needs, those libraries aside.

`auditwheel show` has no `--exclude`, and counts the needs of every library that it finds on this
machine, as if the wheel were to ship them all.
"""

import json
import sys
from contextlib import suppress
from pathlib import Path


def main(wheel: str, *excluded: str) -> None:
    from auditwheel.error import WheelToolsError
    from auditwheel.wheel_abi import analyze_wheel_abi
    from auditwheel.wheeltools import get_wheel_libc

    libc = None
    with suppress(WheelToolsError):
        libc = get_wheel_libc(Path(wheel).name)
    found = analyze_wheel_abi(
        libc, None, Path(wheel), frozenset(excluded), disable_isa_ext_check=False, allow_graft=False
    )
    is_unsupported = found.machine_policy == found.policies.linux
    print(json.dumps({"sym_tag": found.sym_policy.name, "unsupported_isa": is_unsupported}))


if __name__ == "__main__":
    main(*sys.argv[1:])
