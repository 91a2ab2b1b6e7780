load(":grouping.bzl", "group_by_folder")

py_library(
    name = "float_graphs",
    testonly = True,
    srcs = [
        "float_graphs.py",
        "flow_graphs.py",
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
        "decoders.py",
        "engine_checks.py",
        "fork_server.py",
        "grammar_properties.py",
        "support.py",
    ],
    data = glob(["fixtures/**"]) + [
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

# What only some tests need, by target. A change to the manual thus reruns few of them.
DATA = {
    "aot_test": [
        "//examples/aot",
        "//examples/aot:graph.pb",
    ],
    "bench_test": ["//tools/analysis:scaling"],
    "cli_test": [
        "//tools:compare_speed",
        "//tools:demo",
        "//tools:roofline",
        "//tools:serve",
    ],
    "data_test": ["//:manual"],
    "docs_test": ["//:manual"],
    "java_test": [
        "java/ModelChecks.java",
        "//tools/java:classes",
        "//tools/java:libgraphpress_jni.so",
        "@jdk//:bin/java",
    ],
    "opset_test": ["//:manual"],
    "quantize_test": ["//:manual"],
    "runtime_test": ["//:manual"],
    "transform_test": ["//:manual"],
    "utility_test": ["//:manual"],
    "whole_models_test": ["//:manual"],
}

# TensorFlow's own kernels lack features that oneDNN has. They also start sooner.
WITHOUT_ONEDNN = [
    "api_test",
    "quantize/budget_test",
    "quantize/eightbit_test",
]

[
    py_test(
        name = name,
        size = "large",
        srcs = files + ["pytest_main.py"],
        args = ["$(location %s)" % file for file in files],
        data = DATA.get(name, []),
        env = {"TF_ENABLE_ONEDNN_OPTS": "0"} if name in WITHOUT_ONEDNN else {},
        main = "pytest_main.py",
        deps = [":support"],
    )
    for name, files in group_by_folder(
        glob(
            ["**/*_test.py"],
            # See `./run android` and `./run package`.
            exclude = [
                "android/**",
                "package/**",
            ],
        ),
        # These are slow enough to be worth a process, or need another environment.
        alone = [
            "quantize/budget_test.py",
            "quantize/coverage_test.py",
            "quantize/eightbit_test.py",
            "transform/verification_test.py",
        ],
    ).items()
]
