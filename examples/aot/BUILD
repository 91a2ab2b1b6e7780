load("//tools/aot:compile_graph.bzl", "compile_graph")

package(default_visibility = ["//tests:__pkg__"])

py_binary(
    name = "make_graph",
    srcs = ["make_graph.py"],
)

genrule(
    name = "graph",
    outs = ["graph.pb"],
    cmd = "TF_CPP_MIN_LOG_LEVEL=3 $(location :make_graph) $@",
    tools = [":make_graph"],
)

compile_graph(
    name = "classifier",
    cpp_class = "example::Classifier",
    graph = "graph.pb",
    input_shapes = [[
        1,
        28,
        28,
        1,
    ]],
    outputs = ["probabilities"],
)

cc_binary(
    name = "aot",
    srcs = ["main.cc"],
    deps = [":classifier"],
)
