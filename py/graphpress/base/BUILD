py_library(
    name = "base",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress:init"],
)
