"""Which statements of a module do nothing but bind names, as far as their text shows."""

import ast
import builtins
import re
from collections.abc import Iterable, Sequence

# Calling one of these, or deriving from it, leaves no trace but in its result.
_INERT = re.compile(
    r"(typing|typing_extensions|collections\.abc)\.\w+|dataclasses\.(dataclass|field)"
    r"|enum\.(Enum|IntEnum|StrEnum|Flag|auto|unique)|abc\.(ABC|abstractmethod)"
    r"|functools\.(partial|cache|lru_cache|cached_property|total_ordering)"
    r"|contextlib\.contextmanager|collections\.namedtuple|re\.compile|jax\.jit"
    r"|builtins\.(property|staticmethod|classmethod|object|float|frozenset|\w*(Error|Exception|Warning))"
    r"|.*\.(setter|getter|deleter)"
)
_ACTIVE = (ast.NamedExpr, ast.Await, ast.comprehension, ast.Starred)


class Inertness:
    def __init__(self, statements: Sequence[ast.stmt]) -> None:
        self._origins = {name: f"builtins.{name}" for name in vars(builtins)}
        for node in statements:
            if isinstance(node, ast.Import):
                self._origins |= {alias.asname: alias.name for alias in node.names if alias.asname}
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                self._origins |= {a.asname or a.name: f"{module}.{a.name}" for a in node.names}
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                self._origins.pop(node.name, None)

    def resolve(self, node: ast.expr) -> str:
        """The dotted name that an expression stands for, through the module's imports."""
        if isinstance(node, ast.Attribute):
            return f"{self.resolve(node.value)}.{node.attr}"
        return self._origins.get(node.id, node.id) if isinstance(node, ast.Name) else "?"

    def names_bound_by(self, node: ast.stmt) -> list[str] | None:
        """None if it may do more than bind them."""
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                return []
            case ast.Assign() | ast.AnnAssign():
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                names = [target.id for target in targets if isinstance(target, ast.Name)]
                return names if len(names) == len(targets) and self._are_inert([node]) else None
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                is_inert = self._are_inert([node.args, *filter(None, [node.returns])])
                is_inert &= all(map(self._is_inert_callee, node.decorator_list))
                return [node.name] if is_inert else None
            case ast.ClassDef():
                is_inert = all(map(self._is_inert_callee, [*node.decorator_list, *node.bases]))
                is_inert &= all(self.names_bound_by(each) is not None for each in node.body)
                return [node.name] if is_inert and not node.keywords else None
        return None

    def _are_inert(self, nodes: Iterable[ast.AST]) -> bool:
        return all(
            not isinstance(node, _ACTIVE)
            and (not isinstance(node, ast.Call) or self._is_inert_callee(node.func))
            and self._are_inert(
                [node.args] if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node)
            )
            for node in nodes
        )

    def _is_inert_callee(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Subscript):
            return self._is_inert_callee(node.value) and self._are_inert([node.slice])
        if isinstance(node, ast.Call):
            is_partial = self.resolve(node.func) == "functools.partial"
            return self._are_inert([node]) and all(
                map(self._is_inert_callee, node.args[:is_partial])
            )
        return bool(_INERT.fullmatch(self.resolve(node)))
