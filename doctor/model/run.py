"""What happened when a kernel was compiled for a device and run there."""

from typing import Any, Literal

from msgspec import Struct

Step = Literal["target", "compile", "link", "check", "run", "compare"]


class RunFacts(Struct, frozen=True, kw_only=True):
    device: str
    backend: str
    artifact: str | None = None
    target: dict[str, Any] = {}
    verified: bool = False
    max_error: float | None = None
    """The largest absolute difference from NumPy's result."""
    latency_ms: float | None = None
    stopped_at: Step | None = None
    error: str | None = None
