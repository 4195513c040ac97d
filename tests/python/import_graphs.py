"""Who imports whom, in the Python package, read from the source."""

import ast
import graphlib
import importlib.util
import re

NATIVE = "rowmap._native"


def find_cycle(graph):
    """The nodes of one cycle, each of which imports the next; empty if there is none."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def python_graph(root):
    """Maps each module in `root/rowmap` to the modules of the package that it imports.

    The native module imports what its stub does, and any module that a string in `root/src` names.
    """
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in sorted((root / "rowmap").rglob("*.py*"))
        if path.suffix in (".py", ".pyi")
    }
    graph = {module: set() for module in files}
    for module, path in files.items():
        package = ".".join(path.parent.relative_to(root).parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names} & files.keys()
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                # `from a import b` needs the module `a.b` if there is one, and otherwise `a`.
                names = (f"{base}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else base for name in names} & files.keys()
    for path in (root / "src").rglob("*.rs"):
        named = re.findall(r'"(rowmap(?:\.\w+)+)"', path.read_text(encoding="utf-8"))
        graph[NATIVE] |= set(named) - {NATIVE}
    return graph
