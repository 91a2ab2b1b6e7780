py_library(
    name = "rewrite",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/graph"],
)
