"""The small sessions: `settings`, `doctor`, `clean` and `connect`."""

import json
from dataclasses import asdict
from pathlib import Path

import nox

from jaxci.cell.halt import client
from jaxci.commands import doctor as examination
from jaxci.commands.report import report_files
from jaxci.config import declared, loader
from jaxci.results import recorder
from jaxci.system import Cache, JaxciError, Journal, Runner, console, files
from . import flags

_WIDEST_VALUE = 40


def settings(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    parser.switch("--json", 'print {"NAME": {"value": ..., "origin": ...}, ...}')
    options = parser.parse_args(session.posargs)
    shown = loader.load(folder, options.env)[1].shown()
    if options.json:
        print(json.dumps(shown, indent=1))
        return True
    width = max(map(len, shown))
    for name, found in shown.items():
        line = f"{name:<{width}}  {found['value']:<{_WIDEST_VALUE}}  {found['origin']}"
        console.say(console.paint(line, "dim") if found["origin"] == "default" else line)
    return True


def doctor(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    parser.switch("--json", 'print {"findings": [...], "sessions": [...]}')
    options = parser.parse_args(session.posargs)
    project, loaded = loader.load(folder, options.env)
    diagnosis = examination.examine(project, loaded, Runner(Journal(), loaded.environ))
    if options.json:
        console.say(json.dumps(asdict(diagnosis), indent=1))
        return True
    for finding in diagnosis.findings:
        mark = console.paint("✓", "green") if finding.ok else console.paint("✗", "red")
        console.say(f"  {mark} {finding.topic:<14} {finding.detail}")
    tests = [name for name in diagnosis.sessions if name.startswith("test-")]
    console.say(f"\nThis machine can run: {', '.join(tests) or 'no test session'}")
    return True


def clean(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    parser.switch("--artifacts", "also remove the records, JUnit files and logs of past runs")
    parser.switch("--replays", "also remove the copies that `reproduce --shell` opened")
    parser.switch("--dry-run", "say what would be removed, and change nothing")
    options = parser.parse_args(session.posargs)
    _, loaded = loader.load(folder, options.env)
    cache = Cache(loaded[declared.CACHE_DIR], Journal())
    entries = cache.contents()
    kept = [] if options.replays else list(filter(cache.is_kept, entries))
    sizes = files.tree_sizes(path for path in entries if path not in kept)
    removed = list(sizes)
    if not options.dry_run:
        removed = [path for path in sizes if cache.remove(path, even_kept=options.replays)]
    verb = "Would remove" if options.dry_run else "Removed"
    console.say(f"{verb} {console.size(sum(sizes[path] for path in removed))} from {cache.root}")
    if len(removed) < len(sizes):
        console.say(f"Kept {len(sizes) - len(removed)} entries that a running job is using")
    for path in kept:
        console.say(f"Kept {path}, which may hold your edits. --replays removes it")
    if options.artifacts:
        artifacts = loaded[declared.ARTIFACTS_DIR]
        if options.dry_run:
            runs = recorder.runs_in(artifacts)
        else:
            report_files.clear(artifacts / report_files.FOLDER)
            runs = recorder.remove(artifacts)
        console.say(f"{verb} {console.plural(len(runs), 'run')} from {artifacts}")
    return True


def connect(session: nox.Session, folder: Path, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    parser.add_argument("job", nargs="?", default="", help="its session, where several are halted")
    parser.switch("--resume", "let it go on, without opening a shell")
    options = parser.parse_args(session.posargs)
    try:
        client.join(options.job, only_resume=options.resume)
    except client.JoinError as refusal:
        hint = "A job halts by JAXCI_HALT. Its log then gives the command that joins it."
        raise JaxciError(str(refusal), hint=hint) from None
    return True
