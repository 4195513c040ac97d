"""Lists the Rust library's public API from rustdoc's JSON, one fact a line.

Items are listed under the paths by which they are exported, and a signature names a type without
its module, so private code can move freely. An addition only adds lines, unless it can break a
caller: a field or variant of an exhaustive type, or a method that a trait requires.
"""

import json
import os
import subprocess
from pathlib import Path

#: Each is listed with the items that it adds to those before it.
FEATURES = ["", "arrow", "image", "parquet", "ingest", "default"]
#: The newest format of rustdoc's JSON that this was checked against.
FORMAT_VERSION = 57
#: Traits that the compiler implements, and that stable code cannot name.
UNSTABLE = {"Freeze", "StructuralPartialEq", "TrivialClone", "UnsafeUnpin"}
#: Traits that a type has by itself or by an `impl`, which is all one to a caller.
AUTOMATIC = {"RefUnwindSafe", "Send", "Sync", "Unpin", "UnwindSafe"}
CRATES = {"alloc": "std", "core": "std", "serde_core": "serde"}
RUSTDOC = Path(__file__).absolute().with_name("rustdoc-json")


def cargo(root, *arguments, **environment):
    done = subprocess.run(
        ["cargo", *arguments],
        cwd=root,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"cargo {' '.join(arguments)} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def listing(root, feature):
    """The facts about the crate in `root`, built with this feature alone."""
    metadata = json.loads(cargo(root, "metadata", "--no-deps", "--format-version", "1"))
    output = Path(metadata["target_directory"], "doc/rowmap.json")
    output.unlink(missing_ok=True)
    build = ["--package", "rowmap", "--no-default-features", "--features", feature, "--locked"]
    cargo(root, "doc", "--no-deps", *build, RUSTDOC=str(RUSTDOC))
    [features] = (it["features"] for it in metadata["packages"] if it["name"] == "rowmap")
    facts = [f"feature {name}" for name in features]
    for name, enabled in features.items():
        facts += (f"feature {name} enables {it}" for it in enabled if it in features)
    return facts + read(json.loads(output.read_text()))


def of_file(path):
    """The facts about a crate of one file."""
    subprocess.run([RUSTDOC, "--edition=2024", path, "-o", path.parent], check=True)
    return read(json.loads(path.with_suffix(".json").read_text()))


def read(crate):
    try:
        return sorted(set(Crate(crate).facts()))
    except (KeyError, TypeError, ValueError, AttributeError) as problem:
        raise RuntimeError(
            f"rustdoc wrote format {crate.get('format_version')} of its JSON, and rust_api.py "
            f"knows format {FORMAT_VERSION}; update it where it raised {problem!r}"
        ) from problem


def record(root):
    """The text of a release's listing."""
    each = {feature: listing(root, feature) for feature in FEATURES}
    # What holds only while a feature is off is not promised, since any crate may turn it on.
    lines, unlisted = [], set(each["default"])
    for feature, facts in each.items():
        lines += [f"[features: {feature}]", *(it for it in facts if it in unlisted)]
        unlisted.difference_update(facts)
    return "".join(f"{line}\n" for line in lines)


def sections(text):
    """A kept listing's facts, by feature."""
    parts = (it.partition("]\n") for it in text.split("[features: ")[1:])
    return {feature: facts.splitlines() for feature, _, facts in parts}


def tagged(value):
    """The name and the content of an enum, as serde writes it."""
    [pair] = [(value, None)] if isinstance(value, str) else value.items()
    return pair


def angled(parts):
    return f"<{', '.join(parts)}>" if parts else ""


class Crate:
    def __init__(self, crate):
        self.index, self.paths = crate["index"], crate["paths"]
        self.exported = list(self.exports("rowmap", self.item(crate["root"])))
        # Under the shortest path first, since a type may be exported under a second name.
        by_length = sorted(self.exported, key=lambda it: (it[0].count("::"), it[0]), reverse=True)
        self.names = {item["id"]: path.rpartition("::")[2] for path, item in by_length}

    def item(self, id):
        return self.index[str(id)]

    def exports(self, path, module):
        """Each public path below a module, with its item."""
        for item in map(self.item, module["inner"]["module"]["items"]):
            name, use = item["name"], item["inner"].get("use")
            if use and str(use["id"]) in self.index and not self.item(use["id"])["crate_id"]:
                name, item = use["name"], self.item(use["id"])
                if use["is_glob"]:
                    yield from self.exports(path, item)
                    continue
            elif use:
                name = use["name"]
            yield f"{path}::{name}", item
            if "module" in item["inner"]:
                yield from self.exports(f"{path}::{name}", item)

    def facts(self):
        for path, item in self.exported:
            yield from self.about(path, item)

    def about(self, path, item):
        kind, it = tagged(item["inner"])
        is_open = "non_exhaustive" in json.dumps(item["attrs"])
        if kind in ("module", "macro"):
            yield f"{path}: {kind}"
        elif kind in ("use", "extern_crate"):
            yield f"{path}: re-export"
        elif kind == "function":
            yield from self.function(path, it)
        elif kind in ("constant", "assoc_const", "static"):
            yield f"{path}: const {self.type(it['type'])}"
        elif kind in ("type_alias", "assoc_type"):
            value = f" = {self.type(it['type'])}" if it["type"] else ""
            bounds = f": {self.bounds(it['bounds'])}" if it.get("bounds") else ""
            yield f"{path}: type{self.generics(it['generics'])}{bounds}{value}"
        elif kind == "struct":
            yield f"{path}: struct{self.generics(it['generics'])}"
            yield from self.fields(path, it["kind"], is_open)
        elif kind == "variant":
            yield f"{path}: variant"
            yield from self.fields(path, it["kind"], is_open)
        elif kind == "enum":
            yield f"{path}: enum{self.generics(it['generics'])}"
            variants = [self.item(id) for id in it["variants"]]
            if not is_open and not it["has_stripped_variants"]:
                yield f"{path}: has only the variants {', '.join(it['name'] for it in variants)}"
            for variant in variants:
                yield from self.about(f"{path}::{variant['name']}", variant)
        elif kind == "trait":
            yield from self.trait(path, it)
        else:
            raise ValueError(f"{path}, which is a {kind}")
        if kind in ("struct", "enum"):
            for id in it["impls"]:
                yield from self.impl(path, self.item(id)["inner"]["impl"])

    def fields(self, path, shape, is_open):
        form, it = tagged(shape)
        ids = it["fields"] if isinstance(it, dict) else it or []
        fields = [self.item(id) for id in ids if id is not None]
        for field in fields:
            yield f"{path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        is_hidden = it["has_stripped_fields"] if isinstance(it, dict) else None in ids
        if not is_open and not is_hidden:
            names = ", ".join(sorted(field["name"] for field in fields))
            yield f"{path}: has only the fields ({names})" if it is not None else f"{path}: unit"

    def trait(self, path, it):
        yield f"{path}: {'unsafe ' * it['is_unsafe']}trait{self.generics(it['generics'])}"
        yield f"{path}: extends ({self.bounds(it['bounds'])})"
        if it["is_dyn_compatible"]:
            yield f"{path}: can be dyn"
        required = []
        for member in map(self.item, it["items"]):
            yield from self.about(f"{path}::{member['name']}", member)
            kind, inner = tagged(member["inner"])
            if not inner[{"function": "has_body", "assoc_const": "value"}.get(kind, "type")]:
                required.append(member["name"])
        yield f"{path}: requires ({', '.join(sorted(required))})"
        for id in it["implementations"]:
            impl = self.item(id)["inner"]["impl"]
            if impl["for"].get("resolved_path", {}).get("id") not in self.names:
                yield from self.impl(path, impl)

    def impl(self, path, it):
        if it["blanket_impl"] or it["is_negative"]:
            return
        members = [self.item(id) for id in it["items"]]
        generics, target = self.generics(it["generics"]), self.type(it["for"])
        if not it["trait"]:
            owner = f"{path} (impl{generics} {target})" if "<" in generics + target else path
            for member in members:
                yield from self.about(f"{owner}::{member['name']}", member)
            return
        trait = self.path(it["trait"])
        if trait.removeprefix("std::") in UNSTABLE or "<private>" in trait + target:
            return
        if trait.removeprefix("std::") in AUTOMATIC:
            yield f"{path}: is {trait}"
            return
        types = [
            f"; {member['name']} = {self.type(member['inner']['assoc_type']['type'])}"
            for member in members
            if "assoc_type" in member["inner"]
        ]
        yield f"{path}: impl{generics} {trait} for {target}{''.join(sorted(types))}"

    def function(self, path, it):
        header = "".join(f"{word} " for word in ("async", "unsafe") if it["header"][f"is_{word}"])
        yield f"{path}: {header}fn{self.generics(it['generics'])}{self.signature(it['sig'])}"
        if it["header"]["is_const"]:
            yield f"{path}: const"

    def signature(self, it):
        inputs = ["self: " * (name == "self") + self.type(type) for name, type in it["inputs"]]
        return f"({', '.join(inputs)})" + (f" -> {self.type(it['output'])}" if it["output"] else "")

    def generics(self, it):
        """Parameters and `where` clauses as one list, so that a bound may move between them."""
        defaults, bounds = {}, {}
        for parameter in it["params"]:
            name, (kind, about) = parameter["name"], tagged(parameter["kind"])
            if kind == "type" and not about["is_synthetic"]:
                bounds[name] = list(about["bounds"])
                defaults[name] = f" = {self.type(about['default'])}" if about["default"] else ""
            elif kind == "lifetime":
                bounds[name] = [{"outlives": it} for it in about["outlives"]]
            elif kind == "const":
                bounds[f"const {name}"] = []
        for kind, about in map(tagged, it["where_predicates"]):
            if kind == "bound_predicate":
                bounds.setdefault(self.type(about["type"]), []).extend(about["bounds"])
            else:
                outlives = [{"outlives": it} for it in about["outlives"]]
                bounds.setdefault(about["lifetime"], []).extend(outlives)
        return angled(
            [
                name + (f": {self.bounds(its)}" if its else "") + defaults.get(name, "")
                for name, its in bounds.items()
            ]
        )

    def bounds(self, bounds):
        def one(kind, it):
            if kind == "trait_bound":
                return "?" * (it["modifier"] == "maybe") + self.path(it["trait"])
            return f"use{angled([tagged(each)[1] for each in it])}" if kind == "use" else it

        return " + ".join(sorted(one(*tagged(it)) for it in bounds))

    def path(self, it):
        known = self.paths.get(str(it["id"]))
        if it["id"] in self.names:
            name = self.names[it["id"]]
        elif known and known["crate_id"]:
            crate, *_, last = known["path"]
            name = f"{CRATES.get(crate, crate)}::{last}"
        else:
            name = "<private>"
        return name + self.arguments(it["args"])

    def arguments(self, arguments):
        if not arguments:
            return ""
        kind, it = tagged(arguments)
        if kind == "parenthesized":
            return self.signature(it | {"inputs": [("", each) for each in it["inputs"]]})
        parts = [self.term(each) for each in it["args"]]
        for constraint in it["constraints"]:
            kind, value = tagged(constraint["binding"])
            said = f" = {self.term(value)}" if kind == "equality" else f": {self.bounds(value)}"
            parts.append(constraint["name"] + said)
        return angled(parts)

    def term(self, term):
        kind, it = tagged(term)
        return self.type(it) if kind == "type" else it if kind == "lifetime" else it["expr"]

    def type(self, type):
        kind, it = tagged(type)
        match kind:
            case "resolved_path":
                return self.path(it)
            case "generic" | "primitive":
                return it
            case "borrowed_ref":
                lifetime = f"{it['lifetime']} " if it["lifetime"] else ""
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "raw_pointer":
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, it))})"
            case "slice":
                return f"[{self.type(it)}]"
            case "array":
                return f"[{self.type(it['type'])}; {it['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(it)}"
            case "dyn_trait":
                traits = sorted(self.path(each["trait"]) for each in it["traits"])
                return f"dyn {' + '.join(filter(None, [*traits, it['lifetime']]))}"
            case "function_pointer":
                return f"fn{self.signature(it['sig'])}"
            case "qualified_path":
                return f"{self.type(it['self_type'])}::{it['name']}{self.arguments(it['args'])}"
        raise ValueError(f"a type that is a {kind}")
