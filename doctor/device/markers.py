"""A runtime's range of TVM releases. No call returns its version, but its functions betray it."""

from tvm_doctor.model.releases import Releases

_ONWARDS = 999

# Each name is registered from one minor release to another. These are in files that every runtime
# compiles, the phone apps' too.
_CORE = {
    "_GetDeviceAttr": (1, 6),
    "runtime.GetDeviceAttr": (7, _ONWARDS),
    "runtime.GetADTTag": (7, 19),
    "runtime.Array": (8, 20),
    "runtime.NumThreads": (9, _ONWARDS),
    "runtime.SaveParamsToFile": (12, _ONWARDS),
    "runtime.ModuleGetFunction": (14, 21),
    "runtime.ModuleClearImports": (16, 21),
    "ffi.FunctionListGlobalNamesFunctor": (21, _ONWARDS),
    "runtime.TVMTensorAllocWithScope": (22, _ONWARDS),
    "runtime.LoadMetaDataFromJSON": (24, _ONWARDS),
    "runtime.TVMTensorIsStorageShared": (25, _ONWARDS),
}
# A runtime that has a VM is a whole one.
_VMS = {
    "relay._vm._VirtualMachine": (6, 6),
    "runtime._VirtualMachine": (7, 19),
    "vm.builtin.alloc_storage": (16, _ONWARDS),
}
# The lack of one of these counts only in a whole runtime.
_WHOLE = {
    "runtime.SanitizeName": (11, 19),
    "vm.builtin.memory_manager.clear": (15, _ONWARDS),
    "vm.builtin.attention_kv_cache_empty": (17, _ONWARDS),
    "runtime.BoxBool": (18, 20),
    "vm.builtin.kv_cache_disagg_mark_send": (19, _ONWARDS),
    "vm.builtin.check_string_info": (27, _ONWARDS),
}
# And the lack of one of these never, as RPC is an option of the build.
_RPC = {"tvm.rpc.server.remove": (5, _ONWARDS), "rpc.ReturnException": (13, _ONWARDS)}
MARKERS = _CORE | _VMS | _WHOLE | _RPC


def releases_of(functions: dict[str, bool], dialect: Releases, old_lookup: int | None) -> Releases:
    """`old_lookup` is whether it exports TVMBackendGetFuncFromEnv, which went in 0.26."""

    def span(first: int, last: int) -> set[int]:
        return set(range(first, last + 1))

    minors = span(dialect.oldest[1], dialect.newest[1] if dialect.newest else _ONWARDS)
    telling = _CORE | (_WHOLE if any(functions[name] for name in _VMS) else {})
    # A snapshot between releases can contradict itself. Then what it has counts, not what it lacks.
    for name in (name for name in MARKERS if functions[name]):
        minors = minors & span(*MARKERS[name]) or minors
    for name in (name for name in telling if not functions[name]):
        minors = minors - span(*MARKERS[name]) or minors
    if min(minors) == 25 and old_lookup is not None:  # 0.25 and 0.26 register the same names
        minors = {25} if old_lookup else minors - {25} or minors
    return Releases((0, min(minors)), None if _ONWARDS in minors else (0, max(minors)))
