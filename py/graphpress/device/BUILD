py_library(
    name = "device",
    srcs = glob(["*.py"]),
    visibility = [
        "//py/graphpress/cli:__pkg__",
    ],
    deps = ["//py/graphpress/models"],
)
