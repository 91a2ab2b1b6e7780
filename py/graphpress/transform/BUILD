py_library(
    name = "transform",
    srcs = glob(["**/*.py"]),
    data = ["//tools/transform"],
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/quantize"],
)
