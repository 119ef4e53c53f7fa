"""What a search has found: on the terminal, in GitHub's summary, and as JSON."""

from jaxci.system import JaxciError, console, github
from jaxci.system.redaction import redact
from .investigation import Investigation


def show(found: Investigation) -> None:
    lines = []
    for culprit in found.culprits:
        lines.append(("culprit:", culprit.in_words()))
        if culprit.link:
            lines.append(("compare:", culprit.link))
    lines += [("note:", note) for note in found.notes]
    lines += [("pin:", pin) for pin in found.pins]
    if found.outcome:
        lines.append(("tried:", found.outcome))
    console.say()
    for label, text in [*lines, ("trials:", str(found.trials.folder))]:
        console.say(f"{console.paint(f'{label:<8}', 'bold')} {text}")
    summary = [f"## The cause of {github.text(found.history.bad.session)}", ""]
    for label, text in lines:
        summary.append(f"- **{label}** {text if label == 'compare:' else github.text(text)}")
    if lines:
        github.add_summary("\n".join(summary))


def show_error(error: JaxciError) -> None:
    console.show_error(error)
    github.add_summary(f"## bisect has stopped\n\n{github.text(error.message)}")


def as_json(found: Investigation | None, error: JaxciError | None) -> dict[str, object]:
    trials = [
        {
            "label": redact(trial.label),
            "verdict": trial.verdict,
            "remark": redact(trial.remark),
            "runs": len(trial.runs),
            "folder": str(trial.folder),
        }
        for trial in (found.trials.done.values() if found else ())
    ]
    return {
        "culprits": [culprit.as_json() for culprit in found.culprits] if found else [],
        "pins": found.pins if found else [],
        "green_with_pins": bool(found and found.is_green),
        "notes": [redact(note) for note in found.notes] if found else [],
        "trials": trials,
        "error": error and redact(error.message),
    }
