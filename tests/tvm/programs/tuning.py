"""Tunes a matrix product with MetaSchedule. Each of its workers takes half a minute to start.

maar run -- python tests/tvm/programs/tuning.py
"""

import tempfile

import tvm
from common import empty, floats, own_target, tensor
from numpy.testing import assert_allclose
from tvm import te
from tvm.s_tir import meta_schedule


def main(folder):
    a, b, k = te.placeholder((64, 64)), te.placeholder((64, 64)), te.reduce_axis((0, 64))
    function = te.create_prim_func(
        [a, b, te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], k))]
    )
    how = {"cost_model": "random", "strategy": "replay-trace", "seed": 1, "num_tuning_cores": 1}
    how["builder"] = meta_schedule.builder.LocalBuilder(max_workers=1, timeout_sec=300)
    how["runner"] = meta_schedule.runner.LocalRunner(timeout_sec=300)
    database = meta_schedule.tune_tir(function, own_target(), folder, 3, **how)
    times = [float(record.run_secs[0]) for record in database.get_all_tuning_records()]
    assert len(times) == 3 and all(0 < time < 1 for time in times), times
    plan = meta_schedule.tir_integration.compile_tir(database, function, own_target())
    left, right, product = floats(64, 64), floats(64, 64), empty((64, 64))
    tvm.compile(plan.mod, own_target())(tensor(left), tensor(right), product)
    assert_allclose(product.numpy(), left @ right, atol=1e-4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
