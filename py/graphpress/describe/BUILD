py_library(
    name = "describe",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/quantize"],
)
