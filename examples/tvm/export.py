"""Compiles a kernel for Vulkan into `double.so`, which main.cpp runs."""

import maar
import tvm
from tvm import te

maar.install()

source = te.placeholder((te.var("n"),), "float32")
doubled = te.compute(source.shape, lambda i: source[i] * 2)
plan = tvm.s_tir.Schedule(te.create_prim_func([source, doubled]))
groups, threads = plan.split(plan.get_loops("compute")[0], [None, 64])
plan.bind(groups, "blockIdx.x")
plan.bind(threads, "threadIdx.x")
tvm.compile(plan.mod, target="vulkan").export_library("double.so")
