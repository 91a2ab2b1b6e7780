py_library(
    name = "float_graphs",
    testonly = True,
    srcs = [
        "float_graphs.py",
        "networks.py",
    ],
    imports = ["."],
    visibility = [":__subpackages__"],
)

filegroup(
    name = "released_graphs",
    srcs = glob(["fixtures/*.pb"]),
    visibility = [":__subpackages__"],
)

py_library(
    name = "support",
    testonly = True,
    srcs = [
        "conftest.py",
        "damaged_graphs.py",
        "grammar_properties.py",
        "support.py",
    ],
    data = glob(["fixtures/**"]) + [
        "//:manual",
        "//:pyproject.toml",
        "//tools:benchmark_model",
        "//tools:compare_graphs",
        "//tools:compare_variants",
        "//tools:compile_graph",
        "//tools:freeze_graph",
        "//tools:graph_to_dot",
        "//tools:graphpress",
        "//tools:optimize_for_inference",
        "//tools:quantize_graph",
        "//tools:summarize_graph",
        "//tools:transform_graph",
        "//tools/runtime:example",
    ],
    imports = ["."],
    deps = [
        ":float_graphs",
        "//py/graphpress",
        "//py/graphpress/cli",
    ],
)

[
    py_test(
        name = file.removesuffix(".py"),
        size = "large",
        srcs = [
            file,
            "pytest_main.py",
        ],
        args = ["$(location %s)" % file],
        data = [
            "//examples/aot",
            "//examples/aot:graph.pb",
        ] if file == "aot/aot_test.py" else [],
        # TensorFlow's own kernels lack features that oneDNN has, so one suite runs without it.
        env = {"TF_ENABLE_ONEDNN_OPTS": "0"} if file == "quantize/eightbit_test.py" else {},
        main = "pytest_main.py",
        deps = [":support"],
    )
    for file in glob(
        ["**/*_test.py"],
        exclude = ["android/**"],  # See `./run android`.
    )
]
