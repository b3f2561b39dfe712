"""The benchmark's command line."""

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .build import PACKAGE, build_workers
from .errors import Problem
from .installation import Installation, has_cuda_driver
from .pack import PACKED_WORKERS, pack
from .page import update_page
from .race import Race, Settings
from .results import Results
from .tables import report
from .workloads import CONTENDERS, SUITES, WORKLOADS, Contender, Entry, Workload, entries_of

BUILD_FOLDER = Path(os.environ.get("CARGO_TARGET_DIR", PACKAGE.parent / "target"), "benches")


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cargo xtask bench",
        description="Measure Maar beside Halide's stock runtimes and the bare drivers.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    selection = argparse.ArgumentParser(add_help=False)
    selection.add_argument(
        "-w",
        "--workloads",
        nargs="+",
        metavar="NAME",
        help=f"suites ({', '.join(SUITES)}), workloads, or the start of their names",
    )
    selection.add_argument(
        "-c",
        "--contenders",
        nargs="+",
        metavar="NAME",
        help=f"{', '.join(CONTENDERS)}, or one half of a name",
    )

    run = commands.add_parser(
        "run",
        parents=[selection],
        help="run the benchmark (the default)",
        description="Exits with 1 if Maar gave a wrong result or crashed. A missed target is "
        "only reported.",
        epilog=f"Workloads: {', '.join(WORKLOADS)}.",
    )
    run.set_defaults(action=run_benchmark)
    run.add_argument("-r", "--rounds", type=positive, default=3, help="default: 3")
    run.add_argument(
        "--milliseconds", type=positive, default=100, help="for each measurement; default: 100"
    )
    run.add_argument(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "KEY=VALUE"),
        help="also run Maar with these environment variables; may be repeated",
    )
    run.add_argument("--small", action="store_true", help="tiny sizes, to see that all works")
    run.add_argument("-o", "--output", type=Path, default=Path("bench.json"), metavar="FILE")

    packer = commands.add_parser(
        "pack", parents=[selection], help="pack it for a machine that has no build tools"
    )
    packer.set_defaults(action=pack_benchmark)
    packer.add_argument("folder", type=Path)

    reporter = commands.add_parser("report", help="print the tables of an earlier run")
    reporter.set_defaults(action=report_results)
    reporter.add_argument("results", type=Path, help="the JSON file that the run wrote")
    reporter.add_argument(
        "--page", type=Path, help="put the tables and a chart into this page: docs/performance.md"
    )

    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words = ["run", *words]
    return parser.parse_args(words)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def choose_workloads(words: Sequence[str] | None) -> list[Workload]:
    if words is None:
        can_jit = importlib.util.find_spec("halide") is not None
        if not can_jit:
            print("Left out: the jit suite, since Halide is not installed.", file=sys.stderr)
        return [each for each in WORKLOADS.values() if can_jit or each.suite != "jit"]
    names = set()
    for word in words:
        exact = [each.name for each in WORKLOADS.values() if word in (each.suite, each.name)]
        found = exact or [name for name in WORKLOADS if name.startswith(word)]
        if not found:
            raise Problem(f"no workload is called {word!r}. Choose from {', '.join(WORKLOADS)}")
        names.update(found)
    return [workload for name, workload in WORKLOADS.items() if name in names]


def choose_contenders(words: Sequence[str] | None, maar: Installation) -> list[Contender]:
    everyone = [Contender(name) for name in CONTENDERS]
    for word in words or []:
        if not any(word in (each.base, each.runtime, each.api) for each in everyone):
            raise Problem(f"no contender is called {word!r}. Choose from {', '.join(CONTENDERS)}")
    chosen = []
    for each in everyone:
        if words and not {each.base, each.runtime, each.api} & set(words):
            continue
        if each.built_as.runtime == "maar" and not maar.has_plugin(each.api):
            print(f"Left out: {each.name}, since its plugin is not built.", file=sys.stderr)
        else:
            chosen.append(each)
    return chosen


def with_a_driver(contenders: list[Contender]) -> list[Contender]:
    if any(each.api == "cuda" for each in contenders) and not has_cuda_driver():
        print("Left out: CUDA, since there is no driver.", file=sys.stderr)
        return [each for each in contenders if each.api != "cuda"]
    return contenders


def with_their_settings(workloads: list[Workload], maar: Installation) -> list[Workload]:
    unknown = [w for w in workloads if w.disables and not maar.has_fast_path(w.disables)]
    for each in unknown:
        print(f"Left out: {each.name}, since this build lacks {each.disables}.", file=sys.stderr)
    return [each for each in workloads if each not in unknown]


def choose_entries(workloads: Sequence[Workload], contenders: Sequence[Contender]) -> list[Entry]:
    entries = list(entries_of(workloads, contenders))
    if not entries:
        raise Problem("none of these contenders runs any of these workloads")
    return entries


def with_variants(contenders: list[Contender], variants: list[list[str]]) -> list[Contender]:
    environments = {}
    for name, *settings in variants:
        if "=" in name or name in environments or not all("=" in each for each in settings):
            raise Problem("give each variant a name of its own: --variant NAME KEY=VALUE...")
        environments[name] = dict(setting.split("=", 1) for setting in settings)
    return contenders + [
        Contender(contender.base, name, environment)
        for contender in contenders
        if contender.runtime == "maar"
        for name, environment in environments.items()
    ]


def find_workers(entries: Sequence[Entry], maar: Installation) -> Path:
    if not PACKED_WORKERS.is_dir():
        return build_workers(entries, maar, BUILD_FOLDER)
    for program in filter(None, (entry.program for entry in entries)):
        if not (PACKED_WORKERS / program).exists():
            raise Problem(
                f"this pack lacks {program}. Narrow the run with -w and -c, or pack again"
            )
    return PACKED_WORKERS


def run_benchmark(arguments: argparse.Namespace) -> int:
    maar = Installation.find()
    contenders = with_a_driver(choose_contenders(arguments.contenders, maar))
    contenders = with_variants(contenders, arguments.variant)
    workloads = with_their_settings(choose_workloads(arguments.workloads), maar)
    entries = choose_entries(workloads, contenders)
    arguments.output.touch()  # Fail now, and not after the run.
    uses_vulkan = any(entry.contender.api != "cuda" for entry in entries)
    settings = Settings(
        maar=maar,
        device=maar.device("vulkan" if uses_vulkan else "cuda"),
        workers=find_workers(entries, maar),
        rounds=arguments.rounds,
        budget=arguments.milliseconds / 1000,
        small=arguments.small,
    )
    race = Race(settings, entries)
    try:
        race.run()
    finally:
        race.results.save(arguments.output)
    results = race.results
    print(report(results))
    maars = {contender.name for contender in contenders if contender.runtime == "maar"}
    failed = any(maars & reasons.keys() for reasons in results.failures.values())
    return int(failed or any(any(results.exits.get(name, [])) for name in maars))


def pack_benchmark(arguments: argparse.Namespace) -> int:
    maar = Installation.find()
    contenders = choose_contenders(arguments.contenders, maar)
    entries = choose_entries(choose_workloads(arguments.workloads), contenders)
    pack(arguments.folder, entries, maar, BUILD_FOLDER)
    print(f"Copy {arguments.folder} to the other machine, and run bench.sh in it.")
    return 0


def report_results(arguments: argparse.Namespace) -> int:
    results = Results.load(arguments.results)
    if arguments.page:
        update_page(arguments.page, results)
    else:
        print(report(results))
    return 0


def main() -> int:
    arguments = parse_arguments(sys.argv[1:])
    try:
        return int(arguments.action(arguments))
    except (Problem, OSError) as problem:
        print(f"bench: {problem}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
