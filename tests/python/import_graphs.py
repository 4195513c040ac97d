"""Who imports whom, in the Python package and in the Rust library, read from the source."""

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


RUST_TOKEN = re.compile(
    r"""//[^\n]* | /\*.*?\*/                              # comments
      | b?r(?P<hashes>\#*)".*?"(?P=hashes)                # raw strings
      | "(?:\\.|[^"\\])*" | '(?:\\.[^']*|[^'\\])'         # strings and characters
      | (?P<code>\w+ | :: | [^\s$])""",
    re.DOTALL | re.VERBOSE,
)


def read_paths(tokens, at, prefix=()):
    """Reads `a::b::{c, d as e}`. Returns each path with the name that it binds, and the end."""
    path = prefix
    while tokens[at] != "{":
        if tokens[at] != "self" or not path:
            path += (tokens[at],)
        if tokens[at + 1] == "as":
            return [(path, tokens[at + 2])], at + 3
        if tokens[at + 1] != "::" or tokens[at + 2] == "<":
            return [(path, path[-1])], at + 1
        at += 2
    paths, at = [], at + 1
    while tokens[at] != "}":
        inner, at = read_paths(tokens, at, path)
        paths += inner
        at += tokens[at] == ","
    return paths, at + 1


class RustFile:
    """The paths that one file names, each as a tuple of names from the crate's root.

    `bound` maps each name that the file imports to its path. `used` lists every path but those
    that only re-export an item of a child. `words` holds the other tokens of its code.
    """

    def __init__(self, module, text, children):
        tokens = [it["code"] for it in RUST_TOKEN.finditer(text) if it["code"]] + [";"]
        self.bound, self.used, self.words = {}, [], set()
        exported = {}
        # For each open brace, the name of the inline module that it opens, or None.
        braces, at = [], 0
        while at < len(tokens):
            token = tokens[at]
            starts_path = token in ("crate", "super", "self", *children) and tokens[at + 1] == "::"
            is_visibility = tokens[at - 2 : at] == ["(", "in"]
            if not starts_path or is_visibility or tokens[at - 1] == "::":
                if token == "{":
                    braces.append(tokens[at - 1] if tokens[at - 2] == "mod" else None)
                elif token == "}":
                    braces.pop()
                elif tokens[at - 1] != "mod":
                    self.words.add(token)
                at += 1
                continue
            is_use = tokens[at - 1] == "use"
            is_export = is_use and tokens[at - 2] in ("pub", ")")
            here = (*module, *filter(None, braces))
            paths, at = read_paths(tokens, at)
            for path, name in paths:
                path = absolute(here, path)
                if is_use and not braces:
                    self.bound[name] = path
                if is_export and path[: len(module)] == module:
                    exported[name] = path
                else:
                    self.used.append(path)
        self.used += [path for name, path in exported.items() if name in self.words]


def absolute(here, path):
    for name in path:
        if name == "crate":
            here = ()
        elif name == "super":
            here = here[:-1]
        elif name != "self":
            here = (*here, name)
    return here


def rust_imports(src):
    """Pairs of modules, of which the first uses an item that is defined in the second's file."""
    paths = {}
    for path in sorted(src.rglob("*.rs")):
        parts = path.relative_to(src).with_suffix("").parts
        paths[parts[:-1] if parts[-1] in ("mod", "lib") else parts] = path
    files = {}
    for module, path in paths.items():
        children = [other[-1] for other in paths if other and other[:-1] == module]
        files[module] = RustFile(module, path.read_text(encoding="utf-8"), children)

    def defining_module(path):
        module = max((it for it in files if path[: len(it)] == it), key=len)
        rest = path[len(module) :]
        target = files[module].bound.get(rest[0]) if rest else None
        is_defined_here = target is None or target + rest[1:] == path
        return module if is_defined_here else defining_module(target + rest[1:])

    def used_paths(file):
        for path in file.used:
            yield path
            if path[-1] == "*" and path[:-1] in files:
                yield from (it for name, it in files[path[:-1]].bound.items() if name in file.words)

    return {(it, defining_module(path)) for it in files for path in used_paths(files[it])}


def rust_graph(imports, folder=""):
    """Maps each file or folder directly in `src/folder` to the others there that it uses.

    The folder's own `mod.rs` or `lib.rs` is called `mod`. If it only declares and re-exports its
    children, it uses nothing, and so is in no cycle.
    """
    parent = tuple(filter(None, folder.split("/")))
    graph = {}
    for pair in sorted(imports):
        if all(module[: len(parent)] == parent for module in pair):
            user, used = ((*module, "mod")[len(parent)] for module in pair)
            graph.setdefault(user, set()).update({used} - {user})
    return graph
