py_library(
    name = "transform",
    srcs = glob(["*.py"]),
    data = ["//tools/transform"],
    visibility = [
        "//py/graphpress:__pkg__",
        "//py/graphpress/api:__pkg__",
        "//py/graphpress/measure:__pkg__",
    ],
    deps = ["//py/graphpress/quantize"],
)
