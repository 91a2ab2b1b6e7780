py_library(
    name = "measure",
    srcs = glob(["*.py"]),
    data = [
        "report.css",
        "report.js",
    ],
    visibility = [
        "//py/graphpress/cli:__pkg__",
    ],
    deps = ["//py/graphpress/quantize"],
)
