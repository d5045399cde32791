"""What one probe session must ask beyond the common questions."""

from collections.abc import Sequence

from msgspec import Struct

from tvm_doctor.model.artifact import ArtifactFacts


class Needs(Struct, frozen=True):
    artifacts: Sequence[ArtifactFacts] = ()
    slow_answers: bool = False
    """Also ask what takes seconds and what no artifact at hand needs, as for a profile."""

    @property
    def cuda_compiler(self) -> bool:
        modules = (module for artifact in self.artifacts for module in artifact.modules)
        return self.slow_answers or any(module.format == "cuda" for module in modules)
