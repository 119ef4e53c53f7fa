"""Git repositories with the history that a manifest's pins and patches refer to."""

from dataclasses import dataclass
from pathlib import Path

from support.running import git, write


@dataclass
class Repository:
    path: Path

    @classmethod
    def create(cls, path, files):
        path.mkdir(parents=True, exist_ok=True)
        git(path, "init", "-q", "--initial-branch=main")
        made = cls(path)
        made.commit(files, "Begin")
        return made

    @property
    def url(self):
        return self.path.as_uri()

    def git(self, *args):
        return git(self.path, *args).strip()

    def head(self, ref="HEAD"):
        return self.git("rev-parse", f"{ref}^{{commit}}")

    def commit(self, files, message=""):
        write(self.path, files)
        self.git("add", "-A")
        self.git("commit", "-qm", message or f"Change {' and '.join(files)}")
        return self.head()

    def branch(self, ref, *commits, start="main"):
        """Leaves `refs/REF`, such as `pull/1/head` or `heads/fix`, and `main` checked out."""
        self.git("checkout", "-q", "--detach", start)
        for files in commits:
            tip = self.commit(files)
        self.git("update-ref", f"refs/{ref}", tip)
        self.git("checkout", "-q", "main")
        return tip

    def clone(self, path):
        self.git("clone", "-q", "--no-hardlinks", ".", str(path))
        return Repository(path)


def lines(**changed):
    """A file of thirty lines, so that changes to `l3` and `l20` do not meet."""
    return "".join(f"{changed.get(f'l{n}', n)}\n" for n in range(30))


def contents(folder):
    paths = (p for p in Path(folder).rglob("*") if p.is_file())
    named = {str(path.relative_to(folder)): path for path in paths}
    return {name: p.read_bytes() for name, p in named.items() if ".git" not in Path(name).parts}
