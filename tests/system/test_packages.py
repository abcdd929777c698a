"""The source archive, the Debian package, and other compilers."""

import tarfile

import pytest
from jobs import ROOT
from test_adoption import flags, run_readme_program, shell, write_readme_program

pytestmark = pytest.mark.release_build
PLAIN = ["-DTRAINHOOKS_WERROR=ON", "-DTRAINHOOKS_EXAMPLES=OFF", "-DTRAINHOOKS_MPI=OFF"]


def test_the_source_archive_builds_a_debian_package_with_clang(tmp_path):
    shell("cmake", "-S", ROOT, "-B", tmp_path / "first", *PLAIN)
    shell("cmake", "--build", tmp_path / "first", "--target", "package_source")
    with tarfile.open(next(tmp_path.glob("first/trainhooks-*.tar.gz"))) as archive:
        assert not any("/build" in name or "/.git/" in name for name in archive.getnames())
    shell("tar", "-xf", archive.name, "-C", tmp_path)
    (source,) = tmp_path.glob("trainhooks-*")

    build = tmp_path / "second"
    shell("cmake", "-S", source, "-B", build, "-DCMAKE_C_COMPILER=clang", *PLAIN)
    shell("cmake", "--build", build, "--parallel", 2)
    shell("cpack", cwd=build)
    (package,) = build.glob("trainhooks_*.deb")
    assert "libjansson4" in shell("dpkg-deb", "--field", package, "Depends")
    shell("dpkg-deb", "--extract", package, tmp_path / "root")
    prefix = tmp_path / "root/usr"
    program = write_readme_program(tmp_path, "main.c")
    linking = flags(prefix, "trainhooks")
    shell("clang", "-Wall", "-Werror", program, *linking, "-o", tmp_path / "main")
    run_readme_program(tmp_path / "main", prefix)
    assert "finished" in shell(prefix / "bin/trainhooks", "status", tmp_path / "runs/mlp")


def test_the_library_compiles_for_aarch64(tmp_path):
    """A static library needs only the dependencies' headers, which are the same on both."""
    headers = tmp_path / "include"
    headers.mkdir()
    for name in ("jansson.h", "jansson_config.h", "isa-l"):
        (headers / name).symlink_to(f"/usr/include/{name}")
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc"]
    for name in ("jansson", "isal"):
        cross += [f"-DTRAINHOOKS_{name}_INCLUDE={headers}", f"-DTRAINHOOKS_{name}_LIBRARY={name}"]
    shell("cmake", "-S", ROOT, "-B", tmp_path, *PLAIN, *cross)
    shell("cmake", "--build", tmp_path, "--parallel", 2, "--target", "trainhooks_trainhooks_static")
    assert "AArch64" in shell("readelf", "-h", tmp_path / "src/libtrainhooks.a")
