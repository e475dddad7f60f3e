"""The shape of the core's imports."""

import unittest
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from graph import Crate, module_of

# A module may import only those before it.
LAYERS = (
    "trace linking text time sync table memory batch log shuffle logged spill transport link node"
    " futures"
).split()
# The lock of bare metal is kept with the core's other unsafe code, and imports nothing.
EXCEPTION = ("sync/lock.rs", "memory/critical.rs")


def imports_of_core() -> dict[str, set[str]]:
    root = Path("core/src")
    files = (it for it in root.rglob("*.rs") if it.stem not in ("tests", "testing"))
    return Crate({it.relative_to(root).as_posix(): it.read_text() for it in files}).imports()


def circle(graph: dict[str, set[str]]) -> list[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


class Imports(unittest.TestCase):
    def test_no_files_import_each_other_in_a_circle(self) -> None:
        graph = imports_of_core()
        self.assertIn("memory/pool.rs", graph["shuffle/parts.rs"])
        self.assertEqual(circle(graph), [])

    def test_a_module_imports_only_those_below_it(self) -> None:
        def layer(file: str) -> int:
            return LAYERS.index(module_of(file)[0]) if module_of(file) else len(LAYERS)

        edges = [(user, used) for user, files in imports_of_core().items() for used in files]
        upward = [(user, used) for user, used in edges if layer(used) > layer(user)]
        self.assertEqual(upward, [EXCEPTION])

    def test_a_circle_is_found_through_re_exports_and_paths_in_code(self) -> None:
        sources = {
            "lib.rs": "pub use parts::*;",
            "parts/mod.rs": "pub(crate) use gate::{Gate, Step};",
            "parts/gate.rs": "use super::{pool::{self, Pool}};",
            "parts/pool.rs": "fn wake(gate: crate::Gate) {}",
        }
        self.assertEqual(set(circle(Crate(sources).imports())), {"parts/gate.rs", "parts/pool.rs"})
        sources["parts/pool.rs"] = "// crate::Gate"
        self.assertEqual(circle(Crate(sources).imports()), [])
