package(default_testonly = True)

cc_library(
    name = "cases",
    srcs = [
        "case.cc",
        "sweeps.cc",
    ],
    hdrs = [
        "case.h",
        "graph_writer.h",
        "outcome.h",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//tools/engine",
        "//tools/kernels",
    ],
)

cc_test(
    name = "sweep_test",
    size = "large",
    srcs = [
        "guard_pages.cc",
        "sweep_test.cc",
    ],
    linkstatic = True,
    # Android builds try their own paths, and spare the long compile of the emulated ones.
    local_defines = select({
        "@platforms//os:android": [],
        "//conditions:default": ["GRAPHPRESS_EMULATED_PATHS"],
    }),
    deps = [
        ":cases",
        "//tools/kernels",
    ] + select({
        "@platforms//os:android": [],
        "//conditions:default": ["//tools/kernels:emulated"],
    }),
)

cc_test(
    name = "thread_pool_test",
    srcs = ["thread_pool_test.cc"],
    linkstatic = True,
    deps = ["//tools/engine"],
)

cc_test(
    name = "cpu_quota_test",
    srcs = ["cpu_quota_test.cc"],
    linkstatic = True,
    deps = ["//tools/engine"],
)

cc_test(
    name = "concurrency_test",
    srcs = ["concurrency_test.cc"],
    linkstatic = True,
    deps = [":cases"],
)

cc_test(
    name = "chain_test",
    srcs = ["chain_test.cc"],
    linkstatic = True,
    deps = [":cases"],
)

cc_test(
    name = "tiling_test",
    srcs = ["tiling_test.cc"],
    linkstatic = True,
    deps = [":cases"],
)

cc_test(
    name = "memory_test",
    srcs = ["memory_test.cc"],
    linkstatic = True,
    deps = [
        ":cases",
        "//tools/engine",
        "//tools/kernels",
    ],
)
