cc_library(
    name = "main",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["text_graph.*"],
    ),
    linkopts = ["-ldl"],
    visibility = ["//tools:__pkg__"],
    deps = [
        ":text_graph",
        "//tools/engine:graph_def",
        "//tools/ops:c_api_support",
        "@tensorflow//:c_api",
    ],
    alwayslink = True,  # Nothing refers to startup.cc.
)

cc_library(
    name = "text_graph",
    srcs = ["text_graph.cc"],
    hdrs = ["text_graph.h"],
    deps = ["@tensorflow//:graph_protos"],
)
