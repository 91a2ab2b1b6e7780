# For the targets that compile_graph.bzl makes in other packages.
alias(
    name = "eigen",
    actual = "@tensorflow//:eigen",
    visibility = ["//visibility:public"],
)
