"""The libraries, symbols and functions that most artifacts need. A profile answers for them."""

from tvm_doctor.model.c_library import STANDARD

SYSTEM_LIBRARIES = """
    libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libgcc_s.so.1 libstdc++.so.6
    ld-linux-x86-64.so.2 ld-linux-aarch64.so.1 ld-linux-armhf.so.3 ld-linux.so.2 ld-linux.so.3
    ld-linux-riscv64-lp64d.so.1 libc.so libm.so libdl.so liblog.so libstdc++.so libc++_shared.so
    libc.musl-x86_64.so.1 libc.musl-aarch64.so.1 libc.musl-armv7.so.1 libc.musl-armhf.so.1
    /usr/lib/libSystem.B.dylib /usr/lib/libc++.1.dylib
""".split()

OTHER_LIBRARIES = """
    libatomic.so.1 libgomp.so.1 libomp.so libomp.so.5 libc++.so.1 libandroid.so libz.so.1
    libopenblas.so.0 libblas.so.3 libdnnl.so.3 libOpenCL.so libOpenCL.so.1 libvulkan.so.1
    libcuda.so.1 libcudart.so.10.2 libcudart.so.11.0 libcudart.so.12 libcudart.so.13
    libtvm.so libtvm_runtime.so libtvm_ffi.so
""".split()

_C_LIBRARY = """
    exp10 exp10f log2 log2f roundeven roundevenf sincos sincosf aligned_alloc atexit bcmp getauxval
    posix_memalign printf puts snprintf strcmp strlen __cxa_atexit __cxa_finalize __dso_handle
    __errno_location __stack_chk_fail __stack_chk_guard __tls_get_addr __gxx_personality_v0
    _Unwind_Resume __exp_finite __expf_finite __log_finite __logf_finite __pow_finite __powf_finite
""".split()

# What LLVM calls where the CPU has no instruction.
_HELPERS = """
    __extendhfsf2 __truncsfhf2 __truncdfhf2 __truncsfbf2 __truncdfbf2 __gnu_h2f_ieee __gnu_f2h_ieee
    __divdi3 __moddi3 __udivdi3 __umoddi3 __muldi3 __divsi3 __modsi3 __udivsi3 __umodsi3 __mulsi3
    __divti3 __modti3 __udivti3 __umodti3 __multi3 __powisf2 __powidf2 __addsf3 __subsf3 __mulsf3
    __divsf3 __adddf3 __subdf3 __muldf3 __divdf3 __ltsf2 __gtsf2 __lesf2 __gesf2 __eqsf2 __nesf2
    __unordsf2 __fixsfsi __fixsfdi __floatsisf __floatdisf __extendsfdf2 __truncdfsf2
    __cpu_model __cpu_features2 __cpu_indicator_init
    __arm_tpidr2_save __arm_tpidr2_restore __arm_sme_state __arm_za_disable
""".split()
_ARM_HELPERS = """
    d2f d2h d2iz d2lz dadd ddiv dmul dsub f2d f2h f2iz f2lz f2uiz fadd fcmpeq fcmpge fcmpgt fcmple
    fcmplt fcmpun fdiv fmul fsub h2f i2d i2f idiv idivmod l2d l2f ldivmod memclr memclr4 memclr8
    memcpy memcpy4 memcpy8 memmove memmove4 memset memset4 ui2f uidiv uidivmod uldivmod
    unwind_cpp_pr0 unwind_cpp_pr1
""".split()

_TVM = """
    TVMAPISetLastError TVMBackendAllocWorkspace TVMBackendAnyListMoveFromPackedReturn
    TVMBackendAnyListResetItem TVMBackendAnyListSetPackedArg TVMBackendFreeWorkspace
    TVMBackendGetFuncFromEnv TVMBackendParallelBarrier TVMBackendParallelLaunch
    TVMBackendRegisterSystemLibSymbol TVMBackendRunOnce TVMFuncCall TVMFFIEnvGetStream
    TVMFFIEnvSetStream TVMFFIEnvModLookupFromImports TVMFFIEnvModRegisterSystemLibSymbol
    TVMFFIErrorSetRaisedFromCStr TVMFFIErrorSetRaisedFromCStrParts TVMFFIFunctionCall
    TVMFFIHandleInitOnce
""".split()

SYMBOLS = [
    *sorted(STANDARD),
    *_C_LIBRARY,
    *_HELPERS,
    *(f"__aeabi_{name}" for name in _ARM_HELPERS),
    *(
        f"__aarch64_{operation}{size}_{order}"
        for operation in ("cas", "ldadd", "swp")
        for size in (4, 8)
        for order in ("relax", "acq_rel")
    ),
    *_TVM,
]

_VM_BUILTINS = """
    alloc_shape_heap alloc_storage alloc_tensor call_tir_dyn check_func_info check_prim_value_info
    check_shape_info check_tensor_info check_tuple_info copy ensure_zero_offset invoke_closure
    make_closure make_prim_value make_shape make_tuple match_prim_value match_shape null_value
    read_if_cond reshape shape_of tensor_to_shape to_device tuple_getitem tuple_reset_item
""".split()
_CONTRIB = """
    sort.argsort sort.argsort_nms sort.sort sort.topk random.normal random.randint random.uniform
    cblas.batch_matmul cblas.matmul cublas.batch_matmul cublas.matmul cublaslt.matmul
    cudnn.conv2d.forward cudnn.conv3d.forward cudnn.softmax.forward thrust.sort thrust.sum_scan
""".split()
OLD_FUNCTIONS = [
    *(f"vm.builtin.{name}" for name in _VM_BUILTINS),
    *(f"tvm.contrib.{name}" for name in _CONTRIB),
]
"""Asked for one by one where the runtime cannot list its functions: up to TVM 0.20."""
