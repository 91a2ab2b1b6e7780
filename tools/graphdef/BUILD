load("//tools:joined_library.bzl", "joined_library")
load("//tools:size.bzl", "SMALL_ON_PHONES")

joined_library(
    name = "graphdef",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    copts = SMALL_ON_PHONES,
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = ["//tools/kernels"],
)
