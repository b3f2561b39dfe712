"""Unchanged tinygrad on the device VULKAN. The test of the wheel covers a real installation."""

import sys
import textwrap

import pytest

START = """
import numpy as np
from tinygrad import Context, Tensor, TinyJit, Variable, dtypes, nn
"""


@pytest.fixture
def tinygrad(maar):
    """Runs a script where the package's maar.pth takes effect, as it does once installed."""
    site = maar.scratch / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        f"import site; site.addsitedir({str(maar.repo / 'python')!r})"
    )
    base = {"PYTHONPATH": site, "DEV": "VULKAN", "PARALLEL": 0}

    def run(script, env=None, **how):
        return maar.python(START + textwrap.dedent(script), env=base | (env or {}), **how)

    return run


def test_a_network_trains_while_it_is_recorded_and_swapped(maar, tinygrad):
    script = """
        import maar
        random = np.random.default_rng(0)
        images = random.normal(size=(32, 1, 6, 6)).astype("f4")
        labels = (images[:, 0, :3].sum((1, 2)) > images[:, 0, 3:].sum((1, 2))).astype("i4")
        shapes = (4, 1, 3, 3), (64, 2)
        weights = [Tensor(random.normal(0, 0.2, shape).astype("f4")) for shape in shapes]
        optimizer = nn.optim.SGD(weights, lr=0.2)

        @TinyJit
        @Context(TRAINING=1)
        def step(x, y):
            optimizer.zero_grad()
            scores = x.conv2d(weights[0]).relu().flatten(1) @ weights[1]
            loss = scores.sparse_categorical_crossentropy(y).backward()
            return loss.realize(*optimizer.schedule_step())

        losses = []
        for index in range(30):
            if index == 10:
                maar.swap(maar.plugin_path("vulkan"))
            order = random.permutation(32)
            losses.append(step(Tensor(images[order]), Tensor(labels[order])).item())
            if index == 20:
                warm = maar.stats()
        assert losses[-1] < losses[0] / 4 and max(losses[10:]) < losses[5], losses
        for counter in "compilations", "driver_allocations":
            assert maar.stats()[counter] == warm[counter]
    """
    stats = tinygrad(script, options=["--record", "train.trace"]).stats
    assert stats["dispatches"] >= 30 * 5 and stats["swaps"] == 1
    maar.cli("replay", "train.trace")


def test_constants_are_read_with_no_compiler_installed(tinygrad):
    script = """
        assert Tensor.arange(4).tolist() == [0, 1, 2, 3] and (Tensor(2) + 1).item() == 3
        np.testing.assert_array_equal(Tensor.eye(3).numpy(), np.eye(3))
    """
    assert tinygrad(script, env={"CC": "no-such-compiler"}).stats["dispatches"] == 3


def test_types_views_and_symbolic_sizes_match_numpy(tinygrad):
    script = """
        values = np.arange(-20, 20).reshape(5, 8)
        for name in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8".split():
            array = values.astype(name)
            tensor = Tensor(array)
            result = (tensor * tensor).maximum(tensor).T.numpy()
            np.testing.assert_array_equal(result, np.maximum(array * array, array).T)
        assert (Tensor([-1, 1], dtype="int8").bitcast("uint8") // 2).tolist() == [127, 0]
        assert (Tensor([1.5, 2]).cast(dtypes.bfloat16).contiguous() * 2).float().tolist() == [3, 4]
        assert abs(Tensor([89739056.0]).sin().item() - np.sin(89739056.0)) < 1e-5
        doubles = np.array([1e-3, 1 / 3, 20.1])
        for name in "exp", "log", "sin", "sqrt", "reciprocal":
            result = getattr(Tensor(doubles), name)().numpy()
            np.testing.assert_allclose(result, getattr(np, name)(doubles), rtol=1e-12)

        whole = Tensor(values.astype("f4").ravel()).realize()
        assert (whole[3:19].contiguous() + 1).tolist() == list(range(-16, 0))

        total = TinyJit(lambda part: (part * 2).contiguous().sum().realize())
        for length in 3, 9, 5, 12, 1:
            part = whole[: Variable("length", 1, 40).bind(length)]
            assert total(part).item() == 2 * values.ravel()[:length].sum()
    """
    assert tinygrad(script).stats["dispatches"] >= 29


def test_beam_tunes_a_kernel_in_workers_after_install(tinygrad):
    script = """
        import maar
        maar.install()
        a = np.arange(16, dtype="f4").reshape(4, 4)
        with Context(BEAM=1):
            np.testing.assert_array_equal(Tensor(a).sum(1).numpy(), a.sum(1))
        assert maar.stats()["compilations"] > 3
        counter = Tensor([1, 2]).realize()
        with Context(DEBUG=2):
            assert counter.assign(counter + 1).tolist() == [2, 3]
    """
    tinygrad(script, env={"PARALLEL": 1}, preload=False)


def test_the_benchmark_runs_its_networks(maar):
    command = "-m benches.kernels tinygrad VULKAN --small --rounds 1"
    result = maar.run(sys.executable, *command.split(), cwd=maar.repo, env={"PARALLEL": 0})
    assert len(result.stdout.splitlines()) == 4 and result.stats["dispatches"] > 1000


def test_it_is_there_only_when_asked_for_and_refuses_another_version(maar, tinygrad):
    script = "Tensor([1]).realize()"
    assert "ops_vulkan" in tinygrad(script, preload=False, status=1).stderr
    other = maar.scratch / "site/tinygrad-0.13.0.dist-info"
    other.mkdir()
    (other / "METADATA").write_text("Name: tinygrad\nVersion: 0.13.0\n")
    assert "Maar serves tinygrad 0.14, and this is 0.13.0" in tinygrad(script, status=1).stderr
