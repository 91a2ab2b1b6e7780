py_library(
    name = "report",
    srcs = glob(["**/*.py"]),
    data = [
        "report.css",
        "report.js",
    ],
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = ["//py/graphpress/bench"],
)
