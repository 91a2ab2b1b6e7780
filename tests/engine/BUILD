cc_test(
    name = "sweep_test",
    srcs = ["sweep_test.cc"],
    linkstatic = True,
    deps = [
        "//tools/engine",
        "//tools/kernels",
        "//tools/kernels:emulated",
    ],
)
