"""Prints the public API of cmdgraph from rustdoc's JSON, as sorted facts, one a line.

Usage: list_api.py CHECKOUT JSON_FOLDER

Each fact is something that a user's code may rely on, so a compatible change only adds lines. Where
an addition breaks users, as a variant of an exhaustive enum does, one line holds the whole set.
Facts name items by their public paths, and leave out what a user cannot see: private modules, the
crate that defines an item, and the names of parameters.
"""

import json
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

Json = Any
# The kind of an item and the path of its definition, which are the same in every crate's JSON.
Key = tuple[str, ...]

LIBRARY = "cmdgraph"
FORMAT_VERSION = 57
# Stands for a type or trait of this workspace that the library does not export.
PRIVATE = "{private}"
# Stable code cannot rely on these traits.
IGNORED_TRAITS = {"Drop", "Freeze", "StructuralPartialEq", "UnsafeUnpin"}


def variant_of(value: Json) -> tuple[str, Json]:
    """Splits one of rustdoc's enums into its variant's name and contents."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def listed(parts: Iterable[str], brackets: str = "<>") -> str:
    text = ", ".join(parts)
    return brackets[0] + text + brackets[1] if text or brackets != "<>" else ""


def numbered(fact: str) -> str:
    """Numbers generic parameters and lifetimes in order, so that renaming one changes nothing."""
    names: dict[str, int] = {}
    return re.sub(
        r"\$(?!Self\b)\w+|'(?!static\b|_\b)\w+",
        lambda name: f"{name[0][0]}{names.setdefault(name[0], len(names))}",
        fact,
    )


class Crate:
    """One crate's JSON. Its methods write types and signatures much as Rust does."""

    def __init__(self, file: Path, public_paths: dict[Key, str]) -> None:
        self.json = json.loads(file.read_text(encoding="utf-8"))
        self.public_paths = public_paths
        if (version := self.json["format_version"]) != FORMAT_VERSION:
            sys.exit(f"{file} has format {version}, but this script reads {FORMAT_VERSION}")

    def items(self, ids: Iterable[int | None]) -> list[Json]:
        """Looks items up, leaving out those that rustdoc stripped as private or hidden."""
        return [self.json["index"][str(id)] for id in ids if str(id) in self.json["index"]]

    def key(self, id: int) -> Key:
        summary = self.json["paths"].get(str(id), {"kind": "stripped", "path": [LIBRARY]})
        return (summary["kind"], *summary["path"])

    def name(self, id: int) -> str:
        key = self.key(id)
        if key in self.public_paths:
            return self.public_paths[key]
        if key[1].startswith(LIBRARY):
            return PRIVATE
        # A dependency may move an item between its private modules in any release.
        is_whole = key[1] in ("std", "core", "alloc") or len(key) == 2
        return "::".join(key[1:] if is_whole else (key[1], key[-1]))

    def path(self, path: Json) -> str:
        return self.name(path["id"]) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        match variant_of(arguments or "none"):
            case "none", _:
                return ""
            case "parenthesized", call:
                return self.call(call["inputs"], call["output"])
            case "angle_bracketed", it:
                return listed([*map(self.term, it["args"]), *map(self.binding, it["constraints"])])
        raise ValueError(f"unknown arguments: {arguments}")

    def binding(self, constraint: Json) -> str:
        kind, it = variant_of(constraint["binding"])
        value = f" = {self.term(it)}" if kind == "equality" else f": {self.bounds(it)}"
        return f"{constraint['name']}{self.arguments(constraint['args'])}{value}"

    def term(self, term: Json) -> str:
        kind, it = variant_of(term)
        if kind in ("const", "constant"):
            return f"${it['expr']}" if it["expr"].isidentifier() else str(it["expr"])
        return self.type(it) if kind == "type" else str(it)

    def call(self, inputs: Iterable[Json], output: Json) -> str:
        return listed(map(self.type, inputs), "()") + (f" -> {self.type(output)}" if output else "")

    def type(self, type: Json) -> str:
        match variant_of(type):
            case "resolved_path", path:
                return self.path(path)
            case "primitive", name:
                return str(name)
            case "generic", name:
                return f"${name}"
            case "tuple", elements:
                return listed(map(self.type, elements), "()")
            case "slice", element:
                return f"[{self.type(element)}]"
            case "array", it:
                return f"[{self.type(it['type'])}; {self.term({'const': {'expr': it['len']}})}]"
            case "borrowed_ref", it:
                lifetime = f"{it['lifetime']} " if it["lifetime"] else ""
                return f"&{lifetime}{'mut ' * it['is_mutable']}{self.type(it['type'])}"
            case "raw_pointer", it:
                return f"*{'mut' if it['is_mutable'] else 'const'} {self.type(it['type'])}"
            case "impl_trait", bounds:
                return f"impl {self.bounds(bounds)}"
            case "dyn_trait", it:
                traits = sorted(self.path(each["trait"]) for each in it["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, it["lifetime"]]))
            case "function_pointer", it:
                return self.function(it)
            case "qualified_path", it:
                trait = f" as {self.path(it['trait'])}" if it["trait"] else ""
                arguments = self.arguments(it["args"])
                return f"<{self.type(it['self_type'])}{trait}>::{it['name']}{arguments}"
        raise ValueError(f"unknown type: {type}")

    def bound(self, bound: Json) -> str:
        kind, it = variant_of(bound)
        if kind == "trait_bound":
            return ("?" if it["modifier"] == "maybe" else "") + self.path(it["trait"])
        return str(it) if kind == "outlives" else "use" + listed(variant_of(x)[1] for x in it)

    def bounds(self, bounds: Json) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def generics(self, generics: Json) -> str:
        """Writes the parameters and then their bounds, wherever the source states those."""
        parameters: list[str] = []
        bounds: list[tuple[str, str]] = []
        for parameter in generics["params"]:
            name, (kind, it) = parameter["name"], variant_of(parameter["kind"])
            if kind == "lifetime":
                parameters.append(name)
                bounds += [(name, other) for other in it["outlives"]]
            elif kind == "const":
                default = f" = {it['default']}" if it["default"] else ""
                parameters.append(f"const ${name}: {self.type(it['type'])}{default}")
            elif not it["is_synthetic"]:
                default = f" = {self.type(it['default'])}" if it["default"] else ""
                parameters.append(f"${name}{default}")
                bounds += [(f"${name}", self.bound(bound)) for bound in it["bounds"]]
        for kind, it in map(variant_of, generics["where_predicates"]):
            if kind == "lifetime_predicate":
                bounds += [(it["lifetime"], other) for other in it["outlives"]]
            else:
                bounds += [(self.type(it["type"]), self.bound(bound)) for bound in it["bounds"]]
        # The order must not depend on the parameters' names, which `numbered` replaces later.
        position = {text.split(" =")[0]: index for index, text in enumerate(parameters)}
        bounds.sort(key=lambda pair: (position.get(pair[0], len(position)), pair))
        return listed(parameters + [f"where {subject}: {bound}" for subject, bound in bounds])

    def function(self, function: Json) -> str:
        header, signature = function["header"], function["sig"]
        words = "async " * header["is_async"] + "unsafe " * header["is_unsafe"]
        words += "" if header["abi"] == "Rust" else f"extern {variant_of(header['abi'])[0]} "
        generics = self.generics(function["generics"]) if "generics" in function else ""
        inputs = signature["inputs"]
        receiver = "method" if inputs and inputs[0][0] == "self" else "fn"
        call = self.call((type for _, type in inputs), signature["output"])
        return f"{words}{receiver}{generics}{call}"

    def facts(self, path: str, item: Json, context: str = "") -> Iterator[str]:
        """The facts of an item and its members. `context` is the header of the item's parent."""
        kind, it = variant_of(item["inner"])
        start = f"{path} {context}"
        match kind:
            case "function":
                yield start + self.function(it)
                if it["header"]["is_const"]:
                    yield f"{path} is const"
            case "constant" | "assoc_const" | "static":
                yield f"{start}{kind}: {self.type(it['type'])}"
            case "type_alias" | "assoc_type":
                bounds = f": {self.bounds(it['bounds'])}" if it.get("bounds") else ""
                value = f" = {self.type(it['type'])}" if it["type"] else ""
                yield f"{start}type{self.generics(it['generics'])}{bounds}{value}"
            case "struct" | "enum":
                header = kind + self.generics(it["generics"])
                yield start + header
                members = self.fields if kind == "struct" else self.variants
                yield from members(path, item, header)
                yield from (f"{path} {attr}" for attr in item["attrs"] if "repr" in attr)
                yield from self.implementations(path, it["impls"])
            case "trait":
                yield from self.trait(path, it)
            case "module" | "macro":
                yield start + kind
            case _:
                raise ValueError(f"{path} is of an unknown kind: {kind}")

    def fields(self, path: str, item: Json, header: str) -> Iterator[str]:
        shape, it = variant_of(variant_of(item["inner"])[1]["kind"])
        ids = it["fields"] if isinstance(it, dict) else it or []
        fields = self.items(ids)
        for field in fields:
            type = self.type(field["inner"]["struct_field"])
            yield f"{path}::{field['name']} {header} field: {type}"
        has_private = it["has_stripped_fields"] if isinstance(it, dict) else None in ids
        if not has_private and "non_exhaustive" not in item["attrs"]:
            names = listed(sorted(field["name"] for field in fields), "{}")
            yield f"{path} is {shape} with exactly the fields {names}"

    def variants(self, path: str, item: Json, header: str) -> Iterator[str]:
        enum = item["inner"]["enum"]
        variants = self.items(enum["variants"])
        can_be_cast = all(each["inner"]["variant"]["kind"] == "plain" for each in variants)
        value = -1
        for variant in variants:
            name = f"{path}::{variant['name']}"
            explicit = variant["inner"]["variant"]["discriminant"]
            value = int(explicit["value"]) if explicit else value + 1
            yield f"{name} variant" + f" = {value}" * can_be_cast
            yield from self.fields(name, variant, header)
        if not enum["has_stripped_variants"] and "non_exhaustive" not in item["attrs"]:
            names = listed(sorted(variant["name"] for variant in variants), "{}")
            yield f"{path} has exactly the variants {names}"

    def trait(self, path: str, trait: Json) -> Iterator[str]:
        header = "unsafe " * trait["is_unsafe"] + "trait" + self.generics(trait["generics"])
        yield f"{path} {header}"
        supertraits = sorted(map(self.bound, trait["bounds"]))
        yield from (f"{path} {header}: {each}" for each in supertraits if PRIVATE not in each)
        if trait["is_dyn_compatible"]:
            yield f"{path} is dyn compatible"
        required = []
        for member in self.items(trait["items"]):
            yield from self.facts(f"{path}::{member['name']}", member, f"{header} ")
            kind, it = variant_of(member["inner"])
            if not it[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]:
                required.append(member["name"])
        # A private supertrait seals a trait, which may then ask more of its implementations.
        if not any(PRIVATE in each for each in supertraits):
            yield f"{path} {header} requires exactly {listed(supertraits + sorted(required), '{}')}"
        yield from self.implementations(path, trait["implementations"])

    def implementations(self, path: str, ids: list[int]) -> Iterator[str]:
        for item in self.items(ids):
            it = item["inner"]["impl"]
            trait = self.path(it["trait"]) if it["trait"] else None
            own_type = self.type(it["for"])
            subject = f"{trait} for {own_type}" if trait else own_type
            is_ignored = trait and trait.rsplit("::", 1)[-1] in IGNORED_TRAITS
            # A blanket implementation is listed once, under its trait, and not under every type.
            if is_ignored or it["blanket_impl"] or it["is_negative"] or PRIVATE in subject:
                continue
            header = f"impl{self.generics(it['generics'])} {subject}"
            if trait:
                yield f"{path} {header}"
            for member in self.items(it["items"]):
                # A trait fixes the signatures of its functions and constants, but not its types.
                if not trait or "assoc_type" in member["inner"]:
                    facts = self.facts(f"{path}::{member['name']}", member, f"{header} ")
                    yield from (fact.replace("$Self", own_type) for fact in facts)


@dataclass
class Export:
    """An item that a user can name, and the crate in whose JSON `id` stands for it."""

    path: str
    crate: Crate
    id: int


def api(checkout: Path, json_folder: Path) -> Iterator[str]:
    public_paths: dict[Key, str] = {}

    @cache
    def load(name: str) -> Crate:
        return Crate(json_folder / f"{name}.json", public_paths)

    def walk(path: str, crate: Crate, id: int) -> Iterator[Export]:
        key = crate.key(id)
        if not crate.items([id]) and key[1].startswith(LIBRARY):
            crate = load(key[1])
            id = next(int(each) for each in crate.json["paths"] if crate.key(int(each)) == key)
        yield Export(path, crate, id)
        for item in crate.items([id]):
            for member in crate.items(item["inner"].get("module", {}).get("items", [])):
                use = member["inner"].get("use")
                if not use:
                    yield from walk(f"{path}::{member['name']}", crate, member["id"])
                elif use["is_glob"]:
                    yield from list(walk(path, crate, use["id"]))[1:]
                else:
                    yield from walk(f"{path}::{use['name']}", crate, use["id"])

    exports = list(walk(LIBRARY, load(LIBRARY), load(LIBRARY).json["root"]))
    # An item with several public paths goes by the shortest in signatures.
    for export in sorted(exports, key=lambda it: (it.path.count("::"), it.path)):
        if export.crate.items([export.id]):
            public_paths.setdefault(export.crate.key(export.id), export.path)

    packages = tomllib.loads((checkout / "Cargo.lock").read_text(encoding="utf-8"))["package"]
    for export in exports:
        if items := export.crate.items([export.id]):
            yield from export.crate.facts(export.path, items[0])
            continue
        # The item is a dependency's, so an incompatible version of that dependency is a break.
        kind, dependency, *_ = export.crate.key(export.id)
        for package in packages:
            if package["name"].replace("-", "_") == dependency:
                series = re.sub(r"^((0\.)*\d+).*", r"\1", package["version"])
                yield f"{export.path} is the {kind} {export.crate.name(export.id)} {series}"

    features = tomllib.loads((checkout / "Cargo.toml").read_text(encoding="utf-8"))["features"]
    for feature, enabled in features.items():
        if not feature.startswith("test-"):
            yield f"feature {feature}"
            yield from (f"feature {feature} enables {it}" for it in enabled if it in features)


if __name__ == "__main__":
    print(*sorted(set(map(numbered, api(Path(sys.argv[1]), Path(sys.argv[2]))))), sep="\n")
