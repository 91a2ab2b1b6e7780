load(":op_table.bzl", "op_table")

package(default_visibility = ["//visibility:public"])

# Nothing of ours can clash with a symbol of the process that loads the libraries.
HIDE_SYMBOLS = ["-Wl,--version-script=$(location exports.lds)"]

op_table(
    name = "op_table",
    out = "op_table.inc",
    table = "//py/graphpress/opset:table",
)

cc_binary(
    name = "_quantized_ops.so",
    srcs = [
        "definitions.cc",
        "op_table.inc",
    ],
    additional_linker_inputs = ["exports.lds"],
    linkopts = HIDE_SYMBOLS,
    linkshared = True,
    deps = ["@tensorflow//:plugin_api"],
)

cc_binary(
    name = "_quantized_kernels.so",
    srcs = ["kernels.cc"],
    additional_linker_inputs = ["exports.lds"],
    linkopts = HIDE_SYMBOLS,
    linkshared = True,
    deps = [
        ":c_api_support",
        "//tools/engine",
    ],
)

filegroup(
    name = "ops",
    srcs = [
        ":_quantized_kernels.so",
        ":_quantized_ops.so",
    ],
)

cc_library(
    name = "c_api_support",
    hdrs = [
        "handles.h",
        "observer.h",
    ],
    visibility = ["//tools/benchmark:__pkg__"],
    deps = [
        "//tools/graphdef",
        "@tensorflow//:plugin_api",
    ],
)
