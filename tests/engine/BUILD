cc_test(
    name = "sweep_test",
    srcs = [
        "case.h",
        "sweep_test.cc",
    ],
    linkstatic = True,
    deps = [
        "//tools/engine",
        "//tools/kernels",
        "//tools/kernels:emulated",
    ],
)

cc_test(
    name = "memory_test",
    srcs = ["memory_test.cc"],
    linkstatic = True,
    deps = [
        "//tools/engine",
        "//tools/kernels",
    ],
)
