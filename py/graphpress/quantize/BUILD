py_library(
    name = "quantize",
    srcs = glob(["**/*.py"]),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        "//py/graphpress/data",
        "//py/graphpress/opset",
    ],
)
