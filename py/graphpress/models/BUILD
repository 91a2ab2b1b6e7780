py_library(
    name = "models",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress/aot:__pkg__",
        "//py/graphpress/api:__pkg__",
        "//py/graphpress/device:__pkg__",
        "//py/graphpress/measure:__pkg__",
    ],
    deps = ["//py/graphpress/freeze"],
)
