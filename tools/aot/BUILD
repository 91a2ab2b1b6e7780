# For the targets that compile_graph.bzl makes in other packages.
alias(
    name = "runtime",
    actual = "//py/graphpress/aot:runtime",
    visibility = ["//visibility:public"],
)
