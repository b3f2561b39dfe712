"""Verdicts, tables and the chart, from figures that the tests invent."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benches.errors import Problem
from benches.page import update_page
from benches.results import Results
from benches.targets import verdicts
from benches.workloads import CONTENDERS

PAGE = Path(__file__).resolve().parents[2] / "docs" / "performance.md"
SETUP = dict.fromkeys(["date", "device", "driver", "processor", "cores", "rounds"], "<x>")


def results_of(values, **setup):
    results = Results(SETUP | {"device_type": "discrete", "sizes": "full"} | setup, [*CONTENDERS])
    for (workload, contender), rounds in values.items():
        results.rounds.setdefault(workload, {})[contender] = [{"value": each} for each in rounds]
    return results


def judged(results):
    return {verdict.wanted: (verdict.measured, verdict.met) for verdict in verdicts(results)}


LAUNCH = {
    ("launch_dependent", "maar-vulkan"): [4e-6, 90e-6, 3e-6],
    ("launch_dependent", "stock-vulkan"): [64e-6],
    ("launch_dependent", "floor-vulkan"): [2e-6],
}


def test_times_are_judged_by_the_median_round_against_the_peers_that_ran():
    assert judged(results_of(LAUNCH)) == {
        "≥ 10× the speed of stock-vulkan": ("16.0×", True),
        "≤ 1.5× the time of floor-vulkan": ("2.00×", False),
    }


def test_a_higher_rate_is_faster():
    results = results_of({("upload", "maar-cuda"): [15e9], ("upload", "stock-cuda"): [5e9]})
    assert judged(results) == {"≥ 2.5× the speed of stock-cuda": ("3.00×", True)}


def test_serving_is_judged_by_the_larger_of_its_floors():
    times = {"frame_kernel": 4, "frame_upload": 1, "frame_download": 2, "frames_in_pairs": 5}
    times |= {"first_call": 1, "first_call_serial": 4, "independent_sweeps": 6, "warm_call": 1}
    results = results_of(
        {(workload, "maar-vulkan"): [time] for workload, time in times.items()}
        | {("independent_sweeps", "floor-null"): [3]}
        | {("fresh_download", "maar-vulkan"): [9], ("fresh_download", "maar-vulkan+released"): [3]}
    )
    results.rounds["independent_sweeps"]["maar-vulkan"][0]["joined"] = 5
    results.rounds["warm_call"]["maar-vulkan"][0] |= {"driver_allocations": 2, "unasked_waits": 0}
    assert judged(results) == {
        "no driver allocation": ("2.00", False),
        "no wait inside it": ("0.00", True),
        "≤ 1.15× the kernel or both copies": ("1.25×", False),
        "≤ ⅓ of the time one by one": ("0.250×", True),
        "≤ 1.25× floor-null or one call": ("1.20×", True),
        "≥ 2× the speed of maar-vulkan+released": ("3.00×", True),
    }


def test_no_figure_may_be_much_worse_than_the_first_release():
    results = results_of({("blur", "maar-cuda"): [11], ("blur", "maar-cuda+released"): [10]})
    assert judged(results) == {"≤ 1.05× the time of maar-cuda+released": ("1.10×", False)}


def test_lavapipe_has_targets_of_its_own_and_only_without_threads():
    single = results_of(LAUNCH, device_type="cpu", LP_NUM_THREADS="0")
    assert judged(single) == {"≥ 3× the speed of stock-vulkan": ("16.0×", True)}
    assert judged(results_of(LAUNCH, device_type="cpu", LP_NUM_THREADS="4")) == {}


def test_a_failure_in_any_round_is_never_a_met_target():
    results = results_of(LAUNCH)
    results.failures["launch_dependent"] = {"stock-vulkan": "crash"}
    assert judged(results)["≥ 10× the speed of stock-vulkan"] == ("stock-vulkan failed", None)
    results.failures["launch_dependent"] = {"maar-vulkan": "wrong result"}
    results.exits["maar-vulkan"] = [0, -11]
    assert judged(results)["≥ 10× the speed of stock-vulkan"] == ("failed", False)
    assert judged(results)["clean"] == ("Segmentation fault, 1 of 2", False)


def test_the_page_takes_new_tables_and_a_chart_and_keeps_its_text(tmp_path):
    page = Path(shutil.copy(PAGE, tmp_path))
    results_of(LAUNCH).save(tmp_path / "run.json")
    for _ in range(2):
        update_page(page, Results.load(tmp_path / "run.json"))
    text = page.read_text()
    assert text.count("<x> (<x>)") == 1
    tables = text.partition("<x> (<x>)")[2].partition("<!-- end gpu")[0]
    assert (tables.count("4.00 µs"), tables.count("**missed**")) == (1, 1)
    assert "16.0×" not in tables
    assert "met 1 of 2 targets" in tables
    assert text.partition("## On lavapipe")[2] == PAGE.read_text().partition("## On lavapipe")[2]
    assert "16.0×" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


def test_figures_at_small_sizes_stay_out_of_the_page(tmp_path):
    with pytest.raises(Problem, match="--small"):
        update_page(tmp_path / "page.md", results_of(LAUNCH, sizes="small"))
