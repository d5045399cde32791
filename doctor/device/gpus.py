"""The GPUs that the runtime can use, and those that the drivers know of."""

from collections.abc import Iterable

from tvm_doctor.device.native import Records
from tvm_doctor.device.transport import Answer, Transport
from tvm_doctor.model.device import Driver, Gpu
from tvm_doctor.model.platforms import BACKENDS
from tvm_doctor.model.text import dotted, find_version

MAX_GPUS = 16
_EXISTS, _THREADS, _WARP, _SHARED_MEMORY, _COMPUTE_VERSION, _NAME = range(6)


def runtime_gpus(transport: Transport, backends: Iterable[str]) -> tuple[Gpu, ...]:
    gpus = []
    for backend in (name for name in backends if name in BACKENDS):
        kind = BACKENDS[backend].device_type
        for index in range(MAX_GPUS):
            # Other attributes of a device that does not exist raise, or crash old servers.
            if transport.device_attributes([(kind, index, _EXISTS)]) != [1]:
                break
            codes = (_NAME, _COMPUTE_VERSION, _THREADS, _SHARED_MEMORY, _WARP)
            answers = transport.device_attributes([(kind, index, code) for code in codes])
            gpus.append(_gpu(backend, index, *answers))
    return tuple(gpus)


def _gpu(backend: str, index: int, name: Answer, version: Answer, *limits: Answer) -> Gpu:
    threads, shared_memory, warp = (it if isinstance(it, int) else None for it in limits)
    return Gpu(
        backend=backend,
        index=index,
        name=name.strip("\0 ") if isinstance(name, str) else None,
        compute_version=find_version(version) if isinstance(version, str) else None,
        max_threads_per_block=threads,
        max_shared_memory_per_block=shared_memory,
        warp_size=warp,
    )


def drivers(records: Records) -> dict[str, Driver]:
    """The drivers that answered the native probe, at least with their version."""
    return {
        backend: _driver(records, backend)
        for backend in ("cuda", "opencl")
        if records.finished(backend) or records.number(f"{backend}.version")
    }


def _driver(records: Records, backend: str) -> Driver:
    missing = records.text(f"{backend}.missing")
    crashed = None if records.finished(backend) else records.why_not(backend).unknown
    version = records.number(f"{backend}.version")  # 12040 is CUDA 12.4
    rows = (row.partition("\t") for row in records.all(f"{backend}.gpu"))
    return Driver(
        installed=missing is None,
        version=dotted((version // 1000, version % 1000 // 10)) if version else None,
        gpus=tuple(
            Gpu(backend=backend, index=index, name=name, compute_version=find_version(compute))
            for index, (compute, _, name) in enumerate(rows)
        ),
        error=missing or records.text(f"{backend}.error") or crashed,
    )
