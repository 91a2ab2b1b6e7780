py_library(
    name = "api",
    srcs = glob(["*.py"]),
    visibility = ["//py/graphpress:__pkg__"],
    deps = [
        "//py/graphpress/describe",
        "//py/graphpress/measure",
        "//py/graphpress/models",
        "//py/graphpress/transform",
    ],
)
