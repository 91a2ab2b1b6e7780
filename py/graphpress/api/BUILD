py_library(
    name = "api",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//py/graphpress/describe",
        "//py/graphpress/report",
    ],
)
