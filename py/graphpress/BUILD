py_library(
    name = "base",
    srcs = [
        "__init__.py",
        "children.py",
        "cpus.py",
        "errors.py",
        "formats.py",
        "input_files.py",
        "interruptions.py",
        "manifest.py",
        "native_files.py",
        "op_libraries.py",
        "ops.py",
        "output_files.py",
        "quiet.py",
        "scratch.py",
    ],
    data = [
        "py.typed",
        "//tools/ops",
    ],
    imports = [".."],
    visibility = [":__subpackages__"],
)

py_library(
    name = "graphpress",
    srcs = [
        "freeze_graph.py",
        "graph_to_dot.py",
        "graph_transforms.py",
        "kernels/__init__.py",
        "kernels/load_quantized_kernels_so.py",
        "load_quantized_kernels_so.py",
        "load_quantized_ops_so.py",
        "optimize_for_inference_lib.py",
        "quantize_graph.py",
    ] + glob(["utility/*.py"]),
    visibility = ["//visibility:public"],
    deps = [
        "//py/graphpress/api",
        "//py/graphpress/describe",
        "//py/graphpress/freeze",
        "//py/graphpress/quantize",
        "//py/graphpress/transform",
    ],
)
