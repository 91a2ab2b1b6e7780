py_library(
    name = "transform",
    srcs = glob(["*.py"]),
    data = ["//tools/transform"],
    visibility = [
        "//py/graphpress:__pkg__",
    ],
    deps = ["//py/graphpress/quantize"],
)
