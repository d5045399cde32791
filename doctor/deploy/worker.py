"""The functions that `Deployer` calls in its child process, under the user's Python and TVM."""

from __future__ import annotations

import importlib.util
import os
import shutil
from typing import Any

SIZE = 4096
TOLERANCE = 1e-4
_built: dict[str, Any] = {}


def import_tvm() -> str:
    import tvm

    return str(tvm.__version__)


def smoke_module(threads: int | None) -> Any:
    """`main(a, b, out)` computes `a * b + 1`: on a GPU, in blocks of `threads`."""
    import tvm
    from tvm import te

    a, b = te.placeholder((SIZE,), name="a"), te.placeholder((SIZE,), name="b")
    out = te.compute((SIZE,), lambda i: a[i] * b[i] + 1, name="out")
    mod = tvm.IRModule({"main": te.create_prim_func([a, b, out])})
    if threads is None:
        return mod
    schedule = (tvm.s_tir if hasattr(tvm, "s_tir") else tvm.tir).Schedule(mod)
    block = (getattr(schedule, "get_sblock", None) or schedule.get_block)("out")
    outer, inner = schedule.split(schedule.get_loops(block)[0], [None, threads])
    schedule.bind(outer, "blockIdx.x")
    schedule.bind(inner, "threadIdx.x")
    return schedule.mod


def compile_smoke(target: dict[str, Any], cuda_as_source: bool = False) -> None:
    import tvm

    if target["kind"] == "cuda":
        if cuda_as_source:  # the device's own toolkit is sure to suit its driver
            os.environ["TVM_COMPILE_FORCE_FALLBACK"] = "1"
        else:
            os.environ.pop("TVM_COMPILE_FORCE_FALLBACK", None)
        if shutil.which("nvcc") and not importlib.util.find_spec("cuda"):
            os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")  # NVRTC needs cuda-bindings
    threads = None if target["kind"] == "llvm" else min(64, target.get("max_num_threads", 64))
    with tvm.target.Target(target) as scope:  # CUDA's `arch` is read from the scope
        _built["lib"] = tvm.compile(smoke_module(threads), scope)


def export(path: str, compiler: str | None = None, host_only: bool = False) -> None:
    if host_only:
        _built["lib"].mod.write_to_file(path)
    else:
        _built["lib"].export_library(path, **({"cc": compiler} if compiler else {}))


def run_smoke(path: str, backend: str, server: list[Any] | None) -> dict[str, Any]:
    """`server` holds the arguments of `rpc.connect`; None runs in this process."""
    import numpy as np
    import tvm
    from tvm import rpc

    remote = module = device = tensors = None
    try:
        if server is None:
            module, device = tvm.runtime.load_module(path), tvm.device(backend, 0)
        else:
            remote = rpc.connect(*server)
            remote.upload(path)
            module, device = remote.load_module(os.path.basename(path)), remote.device(backend, 0)
        a, b = np.random.default_rng(0).uniform(-1, 1, (2, SIZE)).astype("float32")
        tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
        tensors = [tensor(a, device), tensor(b, device), tensor(np.full_like(a, np.nan), device)]
        module["main"](*tensors)
        outcome = compare(tensors[2].numpy(), a * b + 1)
        timer = module.time_evaluator("main", device, number=10, repeat=3)
        return {**outcome, "latency_ms": float(timer(*tensors).median) * 1000}
    finally:
        # Any reference to the server keeps the session open, and a traceback would hold these.
        remote = module = device = tensors = timer = None


def compare(got: Any, expected: Any) -> dict[str, Any]:
    import numpy as np

    errors = np.abs(got.astype("float64") - expected)
    worst = int(np.argmax(errors))  # the first NaN, if there is one
    largest = float(errors[worst]) if np.isfinite(errors[worst]) else None
    if np.allclose(got, expected, rtol=TOLERANCE, atol=TOLERANCE):
        return {"verified": True, "max_error": largest}
    error = f"out[{worst}] is {got[worst]:.7g} on the device and {expected[worst]:.7g} in NumPy"
    return {"max_error": largest, "stopped_at": "compare", "error": error}


def start_server(key: str) -> int:
    """Start TVM's RPC server on the loopback address, and return its port."""
    from tvm import rpc

    _built["server"] = rpc.Server("127.0.0.1", 19090, 19990, key=key, silent=True)
    return int(_built["server"].port)
