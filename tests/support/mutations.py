"""Seeded edits of every sort to a Python file, most of which change what it does."""

import ast

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SWAPPED = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Add, ast.Div: ast.Mult}


def _numbers(nodes):
    found = (each for node in nodes if node for each in ast.walk(node))
    return [n for n in found if isinstance(n, ast.Constant) and type(n.value) in (int, float, bool)]


def _change(constant):
    constant.value = not constant.value if type(constant.value) is bool else constant.value * 2 + 1


def _of_kind(module, kinds):
    return [node for node in ast.walk(module) if isinstance(node, kinds)]


def _assignments(body):
    return [node for node in body if isinstance(node, ast.Assign | ast.AnnAssign)]


def _remove(body, node):
    body[body.index(node)] = ast.Pass()


def body(module, random):
    function = random.choice(_of_kind(module, FUNCTIONS))
    if sums := [n for n in _of_kind(function, ast.BinOp) if type(n.op) in SWAPPED]:
        node = random.choice(sums)
        node.op = SWAPPED[type(node.op)]()
    else:
        function.body.insert(ast.get_docstring(function) is not None, ast.parse("1 / 0").body[0])


def constant(module, random):
    node = random.choice([node for node in _assignments(module.body) if node.value])
    if numbers := _numbers([node]):
        _change(random.choice(numbers))
    else:
        node.value = ast.Constant(None)


def default(module, random):
    headers = [function.args for function in _of_kind(module, FUNCTIONS)]
    _change(random.choice(_numbers(d for h in headers for d in (*h.defaults, *h.kw_defaults))))


def decorator(module, random):
    decorated = [n for n in _of_kind(module, (*FUNCTIONS, ast.ClassDef)) if n.decorator_list]
    if decorated and random.random() < 0.6:
        random.choice(decorated).decorator_list.pop(0)
    else:
        added = ast.parse("lambda function: lambda *a, **k: None").body[0].value
        random.choice(_of_kind(module, FUNCTIONS)).decorator_list.append(added)


def imported(module, random):
    node = random.choice([n for n in module.body if isinstance(n, ast.Import | ast.ImportFrom)])
    alias, chance = random.choice(node.names), random.random()
    if chance < 0.5:
        _remove(module.body, node)
    elif chance < 0.75 or alias.name == "*":
        module.body.append(ast.parse("from os import no_such_name").body[0])
    else:
        module.body[module.body.index(node)] = ast.Import(
            [ast.alias("os", alias.asname or alias.name.partition(".")[0])]
        )


def class_attribute(module, random):
    owner = random.choice([c for c in _of_kind(module, ast.ClassDef) if _assignments(c.body)])
    node = random.choice(_assignments(owner.body))
    _change(numbers[0]) if (numbers := _numbers([node])) else _remove(owner.body, node)


def added_name(module, random):
    """One that the module already uses, whether its own, an attribute's or a builtin's."""
    used = {node.id for node in _of_kind(module, ast.Name)}
    used |= {node.attr for node in _of_kind(module, ast.Attribute)} | {"extra"}
    module.body.append(ast.parse(f"{random.choice(sorted(used))} = 7").body[0])


def removed_name(module, random):
    kinds = (*FUNCTIONS, ast.ClassDef, ast.Assign, ast.AnnAssign)
    _remove(module.body, random.choice([n for n in module.body if isinstance(n, kinds)]))


def docstring(module, random):
    owner = random.choice(_of_kind(module, (*FUNCTIONS, ast.ClassDef)))
    owner.body[: ast.get_docstring(owner) is not None] = ast.parse(repr("?" * 30)).body


def generator(module, random):
    random.choice(_of_kind(module, FUNCTIONS)).body += ast.parse("yield").body


def annotation(module, random):
    random.choice(_of_kind(module, ast.arg)).annotation = ast.Name("float")


def subclass(module, random):
    module.body += ast.parse(
        f"class Later({random.choice(_of_kind(module, ast.ClassDef)).name}): 0"
    ).body


def layout(module, random):
    """Writing it again drops the comments."""


SUBTLE_SORTS = (docstring, generator, annotation, subclass, layout)
SORTS = (body, constant, default, decorator, imported, class_attribute, added_name, removed_name)


def mutate(paths, sort, random):
    """Edits one of the files, and returns it with its former text."""
    for path in random.sample(sorted(paths), len(paths)):
        before = path.read_text()
        try:
            sort(module := ast.parse(before), random)
        except IndexError:
            continue
        path.write_text(ast.unparse(ast.fix_missing_locations(module)) + "\n")
        return path, before
    raise AssertionError(f"no file has anything for {sort.__name__}")
