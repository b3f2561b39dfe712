"""Every package works once the checkout and the build folder that made it are gone."""

import json
import os
import shlex
import shutil
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

OUTSIDE = {"MAAR_LIBRARY_DIR": None, "PYTHONPATH": None, "LD_LIBRARY_PATH": None}
HOSTS = Path(__file__).parent / "hosts"


def commit_copy(maar, checkout):
    listing = maar.command("git", "ls-files", "-zco", "--exclude-standard", cwd=maar.repo).stdout
    for name in filter(None, listing.split("\0")):
        if (maar.repo / name).is_file():
            (checkout / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(maar.repo / name, checkout / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "A copy"]:
        maar.command(*git, *arguments, cwd=checkout)


def seed_build_folder(source, target):
    """Copies what has been compiled, but for the tests, so that cargo has little left to do."""

    def tests(_, names):
        return [name for name in names if "." not in name and not name.startswith("maar-")]

    shutil.copytree(source / "deps", target / "deps", ignore=tests)
    for name in ".fingerprint", "build":
        shutil.copytree(source / name, target / name, symlinks=True)


def borrow_packages(folder, wanted):
    packages = next(folder.glob("lib/python*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "maar" not in entry.name and wanted(entry.name):
            (packages / entry.name).symlink_to(entry)


@pytest.fixture(scope="module")
def built(module_maar):
    maar, scratch = module_maar, module_maar.scratch
    checkout, target, dist = scratch / "checkout", scratch / "target", scratch / "dist"
    commit_copy(maar, checkout)
    seed_build_folder(maar.library_dir, target / "debug")
    how = {
        "env": OUTSIDE | {"MAAR_BUILD_PROFILE": "dev", "CARGO_TARGET_DIR": target},
        "timeout": 900,
    }
    environments = {}

    def install(name, source):
        folder = environments[name] = scratch / f"from {name}"
        maar.command(sys.executable, "-m", "venv", "--without-pip", folder)
        # An isolated build, which is pip's default, doesn't see TVM, and so makes no shim.
        borrow_packages(folder, lambda package: "tvm" not in package)
        pip = [folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-cache-dir"]
        maar.command(*pip, "--no-build-isolation", source, **how)
        borrow_packages(folder, lambda package: "tvm" in package)

    # A clone's files are the newest, so with it first, cargo compiles only once.
    install("git", f"git+{checkout.as_uri()}")
    maar.command(sys.executable, checkout / "packages/dist.py", dist, **how)
    [wheel], [sdist], [sdk] = (
        list(dist.glob(pattern)) for pattern in ("*.whl", "maar-[0-9]*.tar.gz", "maar-sdk-*")
    )
    install("wheel", wheel)
    install("sdist", sdist)
    with tarfile.open(sdk) as archive:
        maar.command("tar", "xf", sdk)
        prefix = scratch / archive.getnames()[0]
    shutil.rmtree(checkout)
    shutil.rmtree(target)
    return SimpleNamespace(wheel=wheel, environments=environments, sdk=prefix)


def inside(folder):
    return OUTSIDE | {"PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]])}


@pytest.mark.parametrize("host", ["halide", "tvm", "tinygrad"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_runs_each_host_and_replays_its_trace(maar, module_maar, built, source, host):
    folder = built.environments[source]
    # TVM's shim is compiled once for the two sources that lack it, and never for the wheel.
    env = inside(folder) | {"MAAR_CACHE_DIR": module_maar.scratch / "cache"}
    if source == "wheel":
        env["CXX"] = "no-such-compiler"
    program = shutil.copy(HOSTS / f"on_{host}.py", maar.scratch)
    ways_in = [["maar", "run", "--record", "app.trace", "--"]]
    if host == "halide":
        ways_in.append([])
    for way_in in ways_in:
        dispatches, plugin = maar.command(*way_in, "python", program, env=env).stdout.split(" ", 1)
        assert dispatches == "1"
        assert Path(plugin).is_relative_to(folder)
    assert "all match" in maar.command("maar", "replay", "app.trace", env=env).stdout


def test_the_wheel_is_for_every_python_and_names_the_tested_compilers(built):
    assert "-cp310-abi3-manylinux_" in built.wheel.name
    with zipfile.ZipFile(built.wheel) as wheel:
        names = wheel.namelist()
        metadata = wheel.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert {"maar/py.typed", "maar/lib/libmaar_tvm.so", "maar/include/maar_plugin.h"} <= set(names)
    assert any(name.endswith("licenses/LICENSE") for name in names)
    assert "Requires-Dist: halide<=21.0.0,>=19.0.0; extra == 'halide'" in metadata
    assert "Requires-Dist: apache-tvm<0.28,>=0.25; extra == 'tvm'" in metadata


def build_with_cmake(maar, built, source, *options):
    """Gives the environment in which to run what it built."""
    # The driver's objects are left to the system at exit.
    env = inside(built.sdk) | {"ASAN_OPTIONS": "detect_leaks=0"}
    prefix = maar.command("maar", "config", "--prefix", env=env).stdout.strip()
    assert prefix == str(built.sdk)
    options += (
        f"-DCMAKE_PREFIX_PATH={prefix};{sys.prefix}",
        f"-DPython_EXECUTABLE={sys.executable}",
    )
    maar.command("cmake", "-S", source, "-B", "build", *options, env=env)
    maar.command("cmake", "--build", "build", env=env)
    return env


@pytest.mark.parametrize("features", ["vulkan", "cuda;cuda_capability_70"])
def test_cmake_puts_a_halide_library_on_maar(maar, built, features):
    sanitized = "-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all"
    env = build_with_cmake(
        maar, built, maar.repo / "examples/cmake", f"-DGPU={features}", sanitized
    )
    result = maar.command("build/app", env=env | {"MAAR_CUDA_ON": "vulkan"})
    assert (json.loads(result.stdout)["dispatches"], result.stderr) == (1, "")


def test_cmake_serves_a_runtime_that_later_libraries_of_other_folders_share(maar, built):
    source = shutil.copytree(maar.repo / "examples/cmake", maar.scratch / "source")
    (source / "first").mkdir()
    (source / "first/CMakeLists.txt").write_text("""
        find_package(Maar REQUIRED)
        add_halide_runtime(shared)
        add_halide_library(square FROM generator USE_RUNTIME shared FEATURES vulkan vk_v12)
        maar_serve_halide(square)
    """)
    beginning = (source / "CMakeLists.txt").read_text().partition("find_package(Maar")[0]
    (source / "CMakeLists.txt").write_text(f"""{beginning}
        add_halide_generator(generator SOURCES generator.py)
        add_subdirectory(first)
        add_halide_library(other FROM generator GENERATOR square USE_RUNTIME shared FEATURES cuda)
        add_executable(app main.cpp)
        target_link_libraries(app PRIVATE square other)
    """)
    env = build_with_cmake(maar, built, source)
    result = maar.command("build/app", env=env)
    assert (json.loads(result.stdout)["dispatches"], result.stderr) == (1, "")

    with (source / "CMakeLists.txt").open("a") as file:
        file.write("maar_serve_halide(app)")
    assert "app has no Halide runtime" in maar.command("cmake", "build", env=env, status=1).stderr


def test_cmake_links_a_c_program(maar, built):
    (maar.scratch / "main.c").write_text("#include <maar.h>\nint main() { maar_free_text(0); }")
    (maar.scratch / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(app C)
        find_package(Maar 0.1 REQUIRED)
        add_executable(app main.c)
        target_link_libraries(app PRIVATE Maar::maar)
    """)
    maar.command("build/app", env=build_with_cmake(maar, built, "."))


@pytest.mark.parametrize("tool", ["pkg-config", "maar config"])
def test_the_flags_build_a_c_program(maar, built, tool):
    if tool == "pkg-config":
        folder, query = built.sdk, ["pkg-config", "maar"]
    else:
        folder, query = built.environments["wheel"], ["maar", "config"]
    env = inside(folder) | {"PKG_CONFIG_PATH": built.sdk / "lib/pkgconfig"}
    flags = shlex.split(maar.command(*query, "--cflags", "--libs", env=env).stdout)
    (maar.scratch / "main.c").write_text("""
        #include <maar.h>
        #include <stdio.h>
        int main(void) {
            char *path;
            return maar_plugin_path("null", &path, NULL) != MAAR_OK || printf("%s", path) < 0;
        }""")
    maar.command("cc", "main.c", *flags, "-o", "main")
    assert Path(maar.command("./main", env=env).stdout).resolve().is_relative_to(folder)
