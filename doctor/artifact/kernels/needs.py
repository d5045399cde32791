"""What the readers of GPU code collect."""

from typing import Any


class Needs:
    def __init__(self) -> None:
        self.kernels: dict[str, None] = {}
        self.features: set[str] = set()
        self.threads: dict[str, int] = {}
        self.shared_memory: dict[str, int] = {}

    def add_shared(self, kernel: str, size: int) -> None:
        self.shared_memory[kernel] = self.shared_memory.get(kernel, 0) + size

    def fields(self) -> dict[str, Any]:
        """Those of `Module`."""
        return {
            "features": tuple(sorted(self.features)),
            "threads": self.threads,
            "shared_memory": self.shared_memory,
        }
