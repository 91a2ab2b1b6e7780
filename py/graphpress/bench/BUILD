py_library(
    name = "bench",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//py/graphpress/models",
        "//py/graphpress/transform",
    ],
)
