py_library(
    name = "freeze",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress:__pkg__",
        "//py/graphpress/models:__pkg__",
    ],
    deps = ["//py/graphpress/rewrite"],
)
