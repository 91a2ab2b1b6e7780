py_library(
    name = "measure",
    srcs = glob(["*.py"]),
    data = [
        "report.css",
        "report.js",
    ],
    visibility = [
        "//py/graphpress/api:__pkg__",
        "//py/graphpress/cli:__pkg__",
    ],
    deps = [
        "//py/graphpress/models",
        "//py/graphpress/quantize",
        "//py/graphpress/transform",
    ],
)
