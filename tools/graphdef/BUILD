load("//tools:joined_library.bzl", "joined_library")

joined_library(
    name = "graphdef",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = ["//tools/kernels"],
)
