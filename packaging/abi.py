#!/usr/bin/env python3
# SPDX-License-Identifier: Apache-2.0
"""Compares libcordee.so with the ABI baseline, or makes it the new baseline."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

# Only what a caller can see, and nothing that depends on the machine or the build folder.
ABIDW = (
    "abidw --exported-interfaces-only --drop-private-types --drop-undefined-syms --no-architecture "
    "--no-corpus-path --no-comp-dir-path --no-elf-needed --no-show-locs --short-locs "
    "--no-parameter-names --type-id-style hash"
)
INCOMPATIBLE = "This breaks programs built against the baseline, api/cordee.abi."


def describe(source: Path, library: Path) -> str:
    headers = ["--headers-dir", f"{source}/api/include", "--headers-dir", f"{source}/kernels/race"]
    text = subprocess.check_output([*ABIDW.split(), *headers, library], text=True)
    if "<function-decl" not in text:
        sys.exit(f"{library} has no debug information; build it as RelWithDebInfo")
    return text


def current_node(source: Path) -> str:
    numbers = re.findall(r"CORDEE_VERSION_\w+ (\d+)", (source / "api/include/cordee.h").read_text())
    return f"CORDEE_{numbers[0]}.{numbers[1]}"


def forget_growth(baseline: ElementTree.Element, library: ElementTree.Element) -> None:
    """Cuts each struct that starts with `size` back to its length in the baseline.

    abidiff can be told to accept members at a struct's end, but then overlooks changes to the rest.
    """
    lengths = {
        struct.get("name"): struct.get("size-in-bits", "")
        for struct in baseline.iter("class-decl")
        if struct.find("data-member[@layout-offset-in-bits='0']/var-decl[@name='size']") is not None
    }
    for struct in library.iter("class-decl"):
        length = lengths.get(struct.get("name"))
        if length and int(struct.get("size-in-bits", 0)) > int(length):
            struct.set("size-in-bits", length)
            for member in struct.findall("data-member"):
                if int(member.get("layout-offset-in-bits", 0)) >= int(length):
                    struct.remove(member)


def check(source: Path, build: Path) -> None:
    node = current_node(source)
    if f"{node} {{" not in (source / "api/cordee.map").read_text():
        sys.exit(f"api/cordee.map has no node {node}; run packaging/abi.py refresh")
    baseline = source / "api/cordee.abi"
    library = ElementTree.fromstring(describe(source, build / "lib/libcordee.so"))
    forget_growth(ElementTree.parse(baseline).getroot(), library)
    with tempfile.NamedTemporaryFile(suffix=".abi") as trimmed:
        ElementTree.ElementTree(library).write(trimmed.name)
        if subprocess.call(["abidiff", "--no-added-syms", baseline, trimmed.name]):
            sys.exit(INCOMPATIBLE)


def version_script(baseline: Path, current: str) -> str:
    """Earlier releases keep the functions that they had, and this one takes the rest."""
    nodes: dict[str, list[str]] = {}
    for symbol in ElementTree.parse(baseline).iter("elf-symbol"):
        nodes.setdefault(symbol.attrib["version"], []).append(symbol.attrib["name"])
    nodes[current] = ["cordee_*"]
    text, parent = "/* Written by packaging/abi.py refresh. */\n", ""
    for node in sorted(nodes, key=lambda name: [int(n) for n in re.findall(r"\d+", name)]):
        text += f"{node} {{\n    global:\n" + "".join(f"        {n};\n" for n in nodes[node])
        text += "    local:\n        *;\n" if node == current else ""
        text += f"}}{parent};\n"
        parent = f" {node}"
    return text


def refresh(source: Path, build: Path) -> None:
    baseline = source / "api/cordee.abi"
    (source / "api/cordee.map").write_text(version_script(baseline, current_node(source)))
    subprocess.check_call(["cmake", "--build", build, "--target", "cordee"])
    baseline.write_text(describe(source, build / "lib/libcordee.so"))


def main() -> None:
    actions = {"check": check, "refresh": refresh}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("build", nargs="?", default="build", type=Path, help="the build folder")
    arguments = parser.parse_args()
    try:
        cache = (arguments.build / "CMakeCache.txt").read_text()
        source = re.findall(r"^CMAKE_HOME_DIRECTORY:\w+=(.*)", cache, re.MULTILINE)[0]
        actions[arguments.action](Path(source), arguments.build)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"abi.py: {error}")


if __name__ == "__main__":
    main()
