"""The library as a user gets it: installed, linked in every way, and as the docs show it."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest
from jobs import BUILD, ROOT, Job, environment
from loaders import script_scalars

pytestmark = pytest.mark.release_build

MODEL = """
#include <stdint.h>
static float w[784 * 10];
static const int batches = 2;
static double train_step(float *weights, int64_t step) { return weights[0] += 1.0f / (float)step; }
static double mean_loss(const float *weights, int batch) { return weights[0] + (float)batch; }
static double rows_in(int batch) { return batch + 1; }
"""

# An example that is not a whole program runs in one of these, in place of CODE.
C_FRAME = """
#include <trainhooks.h>
int main(void) {
    th_run *run = th_open(&TH_OPTIONS(.max_steps = 20), NULL);
    CODE
    while (th_next(run)) th_log(run, "loss", 1);
    return th_close(run, NULL);
}
"""
PYTHON_FRAME = """
import torch
import trainhooks
with trainhooks.Run("runs/example", max_steps=20) as run:
CODE
    for step in run:
        run.log(loss=1 / step)
"""


def shell(*command, **settings):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def code_in(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """An installed tree that has since been moved."""
    folder = tmp_path_factory.mktemp("install")
    shell("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def flags(prefix, *arguments):
    variables = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(shell("pkg-config", "--cflags", "--libs", *arguments, env=variables))


def write_readme_program(folder, name):
    (folder / name).write_text(MODEL + code_in("README.md", "c")[0])
    return folder / name


def run_readme_program(program, prefix):
    shell(program, cwd=program.parent, env=environment({"LD_LIBRARY_PATH": prefix / "lib"}))
    assert len(script_scalars(program.parent / "runs/mlp")["eval/loss"]) == 10


@pytest.mark.parametrize(
    ("compiler", "source", "static"),
    [
        ("gcc -std=c99", "main.c", False),
        ("clang -std=c99", "main.c", False),
        ("g++ -std=c++20", "main.cpp", False),
        ("gcc -std=c11", "main.c", True),
    ],
)
def test_the_readme_program_by_pkg_config(prefix, tmp_path, compiler, source, static):
    linking = flags(prefix, *(["--static"] if static else []), "trainhooks")
    linking = [
        "-l:libtrainhooks.a" if static and flag == "-ltrainhooks" else flag for flag in linking
    ]
    strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    shell(
        *compiler.split(),
        *strict,
        write_readme_program(tmp_path, source),
        *linking,
        "-o",
        tmp_path / "main",
    )
    assert ("libtrainhooks" in shell("ldd", tmp_path / "main")) != static
    run_readme_program(tmp_path / "main", prefix)


@pytest.mark.parametrize(
    ("finding", "target"),
    [
        ("find_package(trainhooks 0.1 REQUIRED)", "trainhooks"),
        ("find_package(trainhooks REQUIRED)", "trainhooks_static"),
        ("find_package(trainhooks REQUIRED COMPONENTS mpi)", "mpi"),
        (f"add_subdirectory({ROOT} trainhooks EXCLUDE_FROM_ALL)", "trainhooks_static"),
    ],
    ids=["shared", "static", "mpi", "subdirectory"],
)
def test_the_readme_program_by_cmake(prefix, tmp_path, finding, target):
    write_readme_program(tmp_path, "main.cpp")
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.21)\nproject(user CXX)\n"
        f"set(CMAKE_CXX_STANDARD 17)\n{finding}\n"
        f"add_executable(main main.cpp)\ntarget_link_libraries(main trainhooks::{target})\n"
    )
    shell("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    shell("cmake", "--build", tmp_path / "build", "--parallel", 2)
    run_readme_program(tmp_path / "build/main", prefix)
    assert target == "mpi" or "MPI_C" not in (tmp_path / "build/CMakeCache.txt").read_text()


@pytest.mark.parametrize("standard", ["c++17", "c++20"])
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cplusplus_takes_options_in_any_order_and_any_integers(
    prefix, tmp_path, compiler, standard
):
    strict = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror"]
    source, program = ROOT / "tests/programs/languages.cpp", tmp_path / "main"
    shell(compiler, *strict, source, *flags(prefix, "trainhooks"), "-o", program)
    shell(program, cwd=tmp_path, env=environment({"LD_LIBRARY_PATH": prefix / "lib"}))
    (folder,) = tmp_path.glob("runs/a-name-*/1")
    assert Job(folder).state()["state.safetensors"]["w"]["shape"] == [2, 3]
    assert len(Job(folder).curve("loss")) == 3


def test_the_cplusplus_macros_cover_every_field():
    def fields(header, struct):
        body = re.search(rf"struct {struct} {{(.*?)\n}}", (ROOT / header).read_text(), re.DOTALL)[1]
        return re.findall(r"(\w+)(?:\[\w+\])? TH_ZERO;", body)

    own = fields("include/trainhooks/cplusplus.h", "tensor_fields")
    assert "shape" in own and own == fields("include/trainhooks/state.h", "th_tensor")
    assert (ROOT / "include/trainhooks/options.def").read_text().count("\nTH_OPTION(") <= 3 * 4 * 8


@pytest.mark.frameworks
def test_the_libtorch_example_resumes_exactly(prefix, tmp_path, job, twin):
    from torch.utils import cpp_extension

    program, libraries = tmp_path / "main", [f"{sys.prefix}/lib", *cpp_extension.library_paths()]
    command = ["g++", "-std=c++20", "-Wall", "-Werror", ROOT / "examples/libtorch.cpp"]
    command += [f"-isystem{folder}" for folder in cpp_extension.include_paths()]
    for folder in (prefix / "lib", *libraries):
        command += [f"-Wl,-rpath,{folder}", f"-L{folder}"]
    shell(*command, *flags(prefix, "trainhooks"), "-ltorch_cpu", "-lc10", "-o", program)
    twin.spawn([program]).wait(0)
    for step in (1, 45):
        job.spawn([program], stop_at=step).wait(75)
    job.spawn([program]).wait(0)
    job.assert_same_as(twin)
    assert job.curve("loss")[-1][1] < job.curve("loss")[0][1]


def test_an_mpi_program_by_pkg_config(prefix, tmp_path, job):
    source = "#include <trainhooks_mpi.h>\nint main(void) { MPI_Init(0, 0);"
    source += "th_run *run = th_open(&TH_OPTIONS(.max_steps = 2,"
    source += ".comm = th_mpi_comm(MPI_COMM_WORLD)), 0);"
    source += "while (th_next(run)) {} int code = th_close(run, 0); MPI_Finalize(); return code; }"
    (tmp_path / "main.c").write_text(source)
    shell("gcc", tmp_path / "main.c", *flags(prefix, "trainhooks-mpi"), "-o", tmp_path / "main")
    launch = job.spawn(
        ["mpiexec", "-n", 2, tmp_path / "main"], env={"LD_LIBRARY_PATH": prefix / "lib"}
    )
    assert "rank 0 of 2" in launch.wait(0).err


def test_only_the_public_calls_are_exported_and_the_core_links_no_mpi(prefix):
    headers = "".join(path.read_text() for path in prefix.glob("include/trainhooks/*.h"))
    headers += (prefix / "include/trainhooks.h").read_text()
    exported = shell("nm", "-D", "--defined-only", "-j", prefix / "lib/libtrainhooks.so").split()
    assert set(exported) == set(re.findall(r"^TH_API [^(]*?(th_\w+)\(", headers, re.MULTILINE))
    strong = re.findall(r" [TDBR] (\S+)", shell("nm", prefix / "lib/libtrainhooks.a"))
    assert strong and all(name.startswith("th_") for name in strong)
    assert "mpi" not in shell("ldd", prefix / "lib/libtrainhooks.so").replace(str(prefix), "")


def test_the_docs_show_the_real_option_tables_and_batch_scripts():
    tables = shell(BUILD / "tests/option_page")
    assert (ROOT / "docs/options.md").read_text().endswith(tables)
    for script in ("train.sbatch", "supervised.sbatch"):
        assert (ROOT / "examples" / script).read_text() in code_in("docs/preemption.md", "sh")


def examples_in_docs(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in sorted(ROOT.glob("docs/*.md"))
        if page.name not in ("performance.md", "buckets.md")  # the latter's run beside a server
        for number, code in enumerate(code_in(page, language), 1)
    ]


@pytest.mark.parametrize("code", examples_in_docs("c"))
def test_a_c_example_in_the_docs(prefix, tmp_path, job, code):
    uses_mpi = "trainhooks_mpi.h" in code
    source = tmp_path / "main.c"
    source.write_text(MODEL + (code if "int main(" in code else C_FRAME.replace("CODE", code)))
    linking = flags(prefix, "trainhooks-mpi" if uses_mpi else "trainhooks")
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wno-unused", "-Werror"]
    shell("gcc", *strict, source, *linking, "-o", tmp_path / "main")
    launcher = ["mpiexec", "-n", 2] if uses_mpi else []
    job.spawn([*launcher, tmp_path / "main"], env={"LD_LIBRARY_PATH": prefix / "lib"}).wait(0)
    assert job.status()["state"] == "finished" and job.curve("loss")


@pytest.mark.parametrize("code", examples_in_docs("python"))
def test_a_python_example_in_the_docs(tmp_path, code):
    if "trainhooks.Run(" not in code:
        code = PYTHON_FRAME.replace("CODE", textwrap.indent(code, "    "))
    shell(sys.executable, "-c", code, cwd=tmp_path, env=environment())
    (folder,) = (tmp_path / "runs").iterdir()
    assert Job(folder).status()["state"] == "finished" and Job(folder).curve("loss")


def test_the_docs_list_every_cause():
    causes = re.findall(r"^    TH_BY_(\w+)", (ROOT / "include/trainhooks/base.h").read_text(), re.M)
    page = (ROOT / "docs/run-folder.md").read_text()
    assert causes and [name for name in causes if f"\n| `{name.lower()}` |" not in page] == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors_in(target), f"{page.name}: {path}#{anchor}"


def test_the_command_and_its_manual_page_are_installed(prefix):
    assert shell(prefix / "bin/trainhooks", "--version").startswith("trainhooks ")
    assert (prefix / "share/man/man1/trainhooks.1").exists()


def test_the_readmes_python_program(job, tmp_path):
    job.spawn([sys.executable, "-c", code_in("README.md", "python")[0]]).wait(0)
    assert job.status()["state"] == "finished" and job.curve("loss")[-1][1] < 0.01


def test_the_small_examples(job, twin):
    job.run(program="examples/minimal")
    assert job.curve("loss")[-1][1] < 1e-3
    assert "the learning rate is now" in twin.run(program="examples/custom_hook").err
    assert twin.status()["reason"] == "converged"


def test_the_language_model_learns_and_shows_samples(job):
    launch = job.run(ROOT / "LICENSE", program="examples/char_lm", max_steps=1000)
    assert job.curve("eval/perplexity")[0][1] < 25 and "prediction:" in launch.err


def test_the_demos_model_reaches_87_percent(job):
    job.run(program="examples/fashion_mnist")
    assert job.curve("eval/accuracy")[-1][1] >= 0.87
    assert all(job.curve(name) for name in ("loss", "cross_entropy", "l2_loss", "learning_rate"))
