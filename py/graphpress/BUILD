py_library(
    name = "init",
    srcs = ["__init__.py"],
    data = ["py.typed"],
    imports = [".."],
    visibility = [":__subpackages__"],
)

py_library(
    name = "graphpress",
    srcs = glob([
        "*.py",
        "kernels/*.py",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//py/graphpress/api",
        "//py/graphpress/utility",
    ],
)
