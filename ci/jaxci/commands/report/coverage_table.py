"""The coverage of all legs together: its figures, and Cobertura's XML for a service to take."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from jaxci.results import coverage
from jaxci.results.coverage import FileCoverage
from jaxci.system import files
from . import text
from .legs import Leg


@dataclass(frozen=True)
class CoverageTable:
    files: dict[str, FileCoverage]
    legs: Sequence[Leg]
    """Those that measured any."""

    @property
    def percent(self) -> str:
        return percent(*self.files.values())

    @property
    def incomplete(self) -> list[tuple[str, FileCoverage]]:
        """The files that lack the most come first."""
        found = (item for item in self.files.items() if item[1].covered < item[1].total)
        return sorted(found, key=lambda item: item[1].covered - item[1].total)


def of_legs(legs: Sequence[Leg]) -> CoverageTable | None:
    whole = coverage.combined(leg.coverage for leg in legs)
    return CoverageTable(whole.files, [leg for leg in legs if leg.coverage]) if whole else None


def percent(*parts: FileCoverage) -> str:
    """Of lines and branches together, as coverage.py counts. Only all of them is 100%."""
    covered = sum(part.covered for part in parts)
    total = sum(part.total for part in parts)
    return f"{min(100 * covered / total, 99.9):.1f}%" if covered < total else "100.0%"


def missing(file: FileCoverage) -> str:
    """The lines that never ran, as ranges, and then the branches that were never taken."""
    statements = sorted(file.executed_lines | file.missing_lines)
    runs = [[*run] for lacks, run in groupby(statements, file.missing_lines.__contains__) if lacks]
    parts = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    for start, end in sorted(file.missing_branches):
        if file.missing_lines.isdisjoint((start, end)):
            parts.append(f"{start}→{end if end > 0 else 'exit'}")
    return ", ".join(parts)


def write_xml(table: CoverageTable, path: Path) -> None:
    every = table.files.values()
    root = Element("coverage", _rates(every), timestamp=str(int(time.time() * 1000)))
    root.attrib |= {name: str(count) for name, count in _counts(every).items()}
    checkout = table.legs[0].record.checkout
    source = SubElement(SubElement(root, "sources"), "source")
    source.text = text.visible(checkout.folder) if checkout else "."
    folders: dict[str, dict[str, FileCoverage]] = defaultdict(dict)
    for name, file in table.files.items():
        folders[".".join(PurePosixPath(name).parent.parts) or "."][text.visible(name)] = file
    packages = SubElement(root, "packages")
    for folder, members in folders.items():
        rates = _rates(members.values())
        package = SubElement(packages, "package", rates, name=text.visible(folder))
        classes = SubElement(package, "classes")
        for name, file in members.items():
            named = {"name": PurePosixPath(name).name, "filename": name}
            _add_lines(SubElement(classes, "class", named | _rates([file])), file)
    indent(root)
    files.write(path, tostring(root, encoding="utf-8", xml_declaration=True))


def _add_lines(element: Element, file: FileCoverage) -> None:
    SubElement(element, "methods")
    lines = SubElement(element, "lines")
    taken: dict[int, list[bool]] = defaultdict(list)
    for branch in file.executed_branches | file.missing_branches:
        taken[branch[0]].append(branch in file.executed_branches)
    for number in sorted(file.executed_lines | file.missing_lines):
        hits = int(number in file.executed_lines)
        line = SubElement(lines, "line", number=str(number), hits=str(hits))
        if ways := taken.get(number):
            share = f"{100 * sum(ways) // len(ways)}% ({sum(ways)}/{len(ways)})"
            line.attrib |= {"branch": "true", "condition-coverage": share}


def _counts(parts: Collection[FileCoverage]) -> dict[str, int]:
    lines = sum(len(part.executed_lines) for part in parts)
    branches = sum(len(part.executed_branches) for part in parts)
    return {
        "lines-covered": lines,
        "lines-valid": lines + sum(len(part.missing_lines) for part in parts),
        "branches-covered": branches,
        "branches-valid": branches + sum(len(part.missing_branches) for part in parts),
    }


def _rates(parts: Collection[FileCoverage]) -> dict[str, str]:
    lines, all_lines, branches, all_branches = _counts(parts).values()
    return {
        "line-rate": f"{lines / all_lines if all_lines else 1:.4g}",
        "branch-rate": f"{branches / all_branches if all_branches else 1:.4g}",
        "complexity": "0",
    }
