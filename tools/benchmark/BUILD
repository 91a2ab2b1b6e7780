load("//tools:joined_library.bzl", "joined_library")
load("//tools:size.bzl", "FOR_SIZE")

joined_library(
    name = "common",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "main.cc",
            "without_*.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    copts = FOR_SIZE,
    deps = ["//tools/runtime:model"],
)

cc_library(
    name = "main",
    srcs = ["main.cc"] + select({
        "@platforms//os:android": [
            "without_demangler.cc",
            "without_tensorflow.cc",
        ],
        "//conditions:default": [],
    }),
    copts = FOR_SIZE,
    visibility = ["//tools:__pkg__"],
    deps = [":common"] + select({
        "@platforms//os:android": [],
        "//conditions:default": [":with_tensorflow"],
    }),
    alwayslink = True,
)

cc_library(
    name = "with_tensorflow",
    srcs = glob(
        ["tensorflow/*"],
        exclude = ["tensorflow/text_graph.cc"],
    ),
    linkopts = ["-ldl"],
    deps = [
        ":common",
        ":text_graph",
        "//tools/ops:c_api_support",
        "@tensorflow//:c_api",
    ],
    alwayslink = True,  # Nothing refers to startup.cc.
)

cc_library(
    name = "text_graph",
    srcs = ["tensorflow/text_graph.cc"],
    deps = [
        ":common",
        "@tensorflow//:graph_protos",
    ],
    alwayslink = True,
)
