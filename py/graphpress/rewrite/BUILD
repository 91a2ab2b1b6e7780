py_library(
    name = "rewrite",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress/freeze:__pkg__",
        "//py/graphpress/quantize:__pkg__",
    ],
    deps = ["//py/graphpress/graph"],
)
