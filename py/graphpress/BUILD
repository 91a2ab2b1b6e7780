py_library(
    name = "base",
    srcs = [
        "__init__.py",
        "errors.py",
        "native_files.py",
        "ops.py",
        "quiet.py",
    ],
    data = ["//tools/ops"],
    imports = [".."],
    visibility = [":__subpackages__"],
)

py_library(
    name = "graphpress",
    srcs = ["quantize_graph.py"],
    visibility = ["//visibility:public"],
    deps = ["//py/graphpress/quantize"],
)
