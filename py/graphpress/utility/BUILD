py_library(
    name = "utility",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/api"],
)
