py_library(
    name = "describe",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress:__pkg__",
        "//py/graphpress/api:__pkg__",
    ],
    deps = ["//py/graphpress/quantize"],
)
