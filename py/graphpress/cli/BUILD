py_library(
    name = "cli",
    srcs = glob(["*.py"]),
    visibility = [
        "//tests:__subpackages__",
        "//tools:__pkg__",
    ],
    deps = [
        "//py/graphpress",
        "//py/graphpress/aot",
    ],
)

exports_files(
    glob(["*.py"]),
    visibility = ["//tools:__pkg__"],
)
