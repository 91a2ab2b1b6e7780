py_library(
    name = "runtime",
    srcs = glob(["**/*.py"]),
    data = ["//tools/runtime:libgraphpress.so"],
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/base"],
)
