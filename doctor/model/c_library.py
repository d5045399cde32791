"""What every C library has, so that no device need be asked for it."""

_MATHS = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    floor fma fmax fmin fmod hypot ldexp lgamma llrint llround log log10 log1p lrint lround
    nearbyint nextafter pow remainder rint round sin sinh sqrt tan tanh trunc
""".split()
MATHS = frozenset(name + suffix for name in _MATHS for suffix in ("", "f"))
STANDARD = MATHS | {"abort", "calloc", "free", "malloc", "memcmp", "memcpy", "memmove", "memset"}
"""TVM's runtime links both libc and libm, so a process that has it has these."""

GLIBC_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1")
FIRST_GLIBC = {"x86_64": "2.2.5", "aarch64": "2.17", "arm": "2.4", "riscv64": "2.27", "i386": "2.0"}


def libc_of(library: str) -> str | None:
    """The libc that a library of this name belongs to. `libc.so` is both bionic's and musl's."""
    if library in GLIBC_LIBRARIES or library.startswith("ld-linux"):
        return "glibc"
    if library in ("libm.so", "libdl.so", "liblog.so", "libandroid.so"):
        return "bionic"
    if library.startswith(("libc.musl-", "ld-musl-")):
        return "musl"
    return "bionic or musl" if library == "libc.so" else None
