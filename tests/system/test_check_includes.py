"""scripts/check-includes, on a small tree in which each kind of fault is planted."""

import os
import subprocess
import sys

import pytest
from jobs import ROOT

pytestmark = pytest.mark.release_build


def function(name, *callees):
    declarations = "".join(f"void {callee}(void);\n" for callee in callees)
    calls = "".join(f"{callee}();" for callee in callees)
    return f"{declarations}void {name}(void) {{{calls}}}\n"


def calling_each_other(folder):
    return {f"{folder}/a.c": function("a", "b"), f"{folder}/b.c": function("b", "a")}


SOUND = {
    "include/trainhooks.h": "typedef struct th_run th_run;\n",
    "src/system/clock.h": "#include <trainhooks.h>\n",
    "src/system/clock.c": '#include "system/clock.h"\n' + function("now"),
    "src/logs/logs.h": '#include "system/clock.h"\n',
    "src/run/run.h": '#include "logs/logs.h"\nstruct th_run { int step; };\n',
    "src/run/assembly.h": "",
    "src/run/run.c": '#include "run/run.h"\n' + function("next", "now"),
    "src/hooks/standard.h": "#include <trainhooks.h>\n",
    "src/hooks/limits.c": '#include "standard.h"\n' + function("limit", "next"),
    "src/open.c": '#include "run/assembly.h"\n' + function("start", "limit"),
    # Two programs may use the same names.
    "cli/one.c": function("one", "two"),
    "cli/two.c": function("two", "start"),
    "python/extension/one.c": function("one", "start"),
    "python/extension/two.c": function("two", "one"),
    "python/trainhooks/__init__.py": "from ._run import Run\n",
    "python/trainhooks/_core.pyi": "",
    "python/trainhooks/_run.py": "import os\nfrom . import _core, _data\n",
    "python/trainhooks/_data.py": "",
}

IMPORT_CIRCLE = "imports among 2 files: python/trainhooks/_data.py python/trainhooks/_run.py\n"

FAULTS = {
    "include upwards": (
        {"src/formats/a.h": '#include "logs/logs.h"\n'},
        "src/formats/a.h includes src/logs/logs.h, which is not in a lower layer",
    ),
    "include by a relative path": (
        {"include/a.h": '#include "../src/system/clock.h"\n'},
        "include/a.h includes src/system/clock.h, which is not in a lower layer",
    ),
    "include sideways": (
        {"cli/a.h": "", "python/extension/a.h": '#include "../../cli/a.h"\n'},
        "python/extension/a.h includes cli/a.h, which is not in a lower layer",
    ),
    "call upwards": (
        {"src/logs/a.c": function("a", "next")},
        "src/logs/a.c calls src/run/run.c (next), which is not in a lower layer",
    ),
    "folder in no layer": ({"src/core/a.h": ""}, "src/core/a.h is in no layer"),
    "run seen directly": ({"cli/a.h": '#include "run/run.h"\n'}, "cli/a.h sees struct th_run"),
    "run seen through a header": (
        {"src/run/assembly.h": '#include "run.h"\n'},
        "src/open.c sees struct th_run",
    ),
    "private header in a hook": (
        {"src/hooks/a.h": '#include "../system/clock.h"\n'},
        "src/hooks/a.h includes src/system/clock.h, but may use public headers only",
    ),
    "private header in MPI": (
        {"src/mpi/a.h": "#include <logs/logs.h>\n"},
        "src/mpi/a.h includes src/logs/logs.h, but may use public headers only",
    ),
    "circle of includes": (
        {"cli/a.h": '#include "b.h"\n', "cli/b.h": '#include "a.h"\n'},
        "a circle of includes among 2 files: cli/a.h cli/b.h\n",
    ),
    "circle of calls in the library": (
        calling_each_other("src/logs"),
        "a circle of calls among 2 files: src/logs/a.c src/logs/b.c\n"
        "    src/logs/a.c calls src/logs/b.c (b)\n",
    ),
    "circle of calls in the extension": (
        calling_each_other("python/extension"),
        "a circle of calls among 2 files: python/extension/a.c python/extension/b.c\n",
    ),
    "longer circle of calls in the command line": (
        {"cli/two.c": function("two", "three"), "cli/three.c": function("three", "one")},
        "a circle of calls among 3 files: cli/one.c cli/three.c cli/two.c\n",
    ),
    "circle of imports": ({"python/trainhooks/_data.py": "from ._run import Run\n"}, IMPORT_CIRCLE),
    "circle through a late import": (
        {"python/trainhooks/_data.py": "def late():\n    import trainhooks._run\n"},
        IMPORT_CIRCLE,
    ),
    "circle through the package": (
        {"python/trainhooks/_data.py": "from . import Run\n"},
        "a circle of imports among 3 files: python/trainhooks/__init__.py",
    ),
}


def build(root, files):
    """Puts the object files where CMake would."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in files:
        if name.endswith(".c"):
            folder, rest = name.split("/", 1)
            output = root / f"out/{folder}/CMakeFiles/target.dir/{rest}.o"
            output.parent.mkdir(parents=True, exist_ok=True)
            command = ["cc", "-c", "-Isrc", "-Iinclude", name, "-o", output]
            subprocess.run(command, cwd=root, check=True)


def check(root):
    command = [sys.executable, ROOT / "scripts/check-includes", "--root", root, root / "out"]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_sound_tree_passes(tmp_path):
    build(tmp_path, SOUND)
    result = check(tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_named(tmp_path, fault):
    files, message = FAULTS[fault]
    build(tmp_path, SOUND | files)
    result = check(tmp_path)
    assert result.returncode == 1 and message in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("spoil", [os.remove, lambda path: os.utime(path, (0, 0))])
def test_a_missing_or_stale_object_file_is_no_pass(tmp_path, spoil):
    build(tmp_path, SOUND)
    spoil(tmp_path / "out/cli/CMakeFiles/target.dir/one.c.o")
    result = check(tmp_path)
    assert result.returncode == 1 and "object file of cli/one.c" in result.stderr
