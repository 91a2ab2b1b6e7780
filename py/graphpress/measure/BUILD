py_library(
    name = "measure",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress/cli:__pkg__",
    ],
    deps = ["//py/graphpress/quantize"],
)
