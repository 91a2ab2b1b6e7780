py_library(
    name = "quantize",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress:__pkg__",
        "//py/graphpress/describe:__pkg__",
        "//py/graphpress/measure:__pkg__",
        "//py/graphpress/transform:__pkg__",
    ],
    deps = ["//py/graphpress/rewrite"],
)
