"""The `connect` session."""

import nox

from jaxci.halting import client
from jaxci.sessions import flags
from jaxci.sessions.loading import Place
from jaxci.system.errors import JaxciError


def connect(session: nox.Session, place: Place, description: str) -> bool:
    parser = flags.Parser(session.name, description)
    parser.add_argument("job", nargs="?", default="", help="its session, where several are halted")
    parser.switch("--resume", "let it go on, without opening a shell")
    options = parser.parse_args(session.posargs)
    try:
        client.join(options.job, only_resume=options.resume)
    except client.Refusal as refusal:
        hint = "A job halts by JAXCI_HALT. Its log then gives the command that joins it."
        raise JaxciError(str(refusal), hint=hint) from None
    return True
