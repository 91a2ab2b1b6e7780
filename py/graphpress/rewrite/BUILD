py_library(
    name = "rewrite",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress/quantize:__pkg__",
    ],
    deps = ["//py/graphpress/graph"],
)
