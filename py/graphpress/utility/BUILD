py_library(
    name = "utility",
    srcs = glob(["*.py"]),
    visibility = ["//py/graphpress:__pkg__"],
    deps = ["//py/graphpress/api"],
)
