py_library(
    name = "graph",
    srcs = glob(["**/*.py"]),
    data = ["//tools/ops"],
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/runtime"],
)
