package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "benchmark_model",
    data = select({
        "@platforms//os:android": [],
        "//conditions:default": ["//tools/ops"],
    }),
    deps = ["//tools/benchmark:main"],
)

[
    py_binary(
        name = tool,
        srcs = ["//py/graphpress/cli:%s.py" % tool],
        deps = ["//py/graphpress/cli"],
    )
    for tool in [
        "compare_graphs",
        "compare_speed",
        "compare_variants",
        "compile_graph",
        "demo",
        "freeze_graph",
        "graph_to_dot",
        "optimize_for_inference",
        "quantize_graph",
        "roofline",
        "serve",
        "summarize_graph",
        "transform_graph",
    ]
]

py_binary(
    name = "graphpress",
    srcs = ["//py/graphpress/cli:dispatch.py"],
    data = [":benchmark_model"],
    main = "//py/graphpress/cli:dispatch.py",
    deps = ["//py/graphpress/cli"],
)

config_setting(
    name = "sanitized",
    define_values = {"sanitized": "true"},
    visibility = ["//visibility:public"],
)
