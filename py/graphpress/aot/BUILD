py_library(
    name = "aot",
    srcs = glob(["*.py"]),
    data = glob(["abseil/**"]),
    visibility = ["//py/graphpress/cli:__pkg__"],
    deps = ["//py/graphpress/models"],
)
