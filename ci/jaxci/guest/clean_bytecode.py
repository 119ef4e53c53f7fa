"""Lists the files of bytecode whose present source compiles with no warning.

python -I clean_bytecode.py <SOURCES_BY_BYTECODE.json
"""

import json
import struct
import sys
import warnings
from importlib.util import source_hash
from pathlib import Path


def is_clean(bytecode: Path, source: Path) -> bool:
    try:
        text, modified = source.read_bytes(), int(source.stat().st_mtime)
        compile(text, source, "exec")
        # The header names the source by its time and size, or by its hash (PEP 552).
        names = struct.pack("<II", modified % 2**32, len(text) % 2**32), source_hash(text)
        return bytecode.read_bytes()[8:16] in names
    except (OSError, SyntaxError, ValueError, RecursionError, Warning):
        return False


if __name__ == "__main__":
    warnings.simplefilter("error")
    sources = json.load(sys.stdin)
    json.dump([path for path in sources if is_clean(Path(path), Path(sources[path]))], sys.stdout)
