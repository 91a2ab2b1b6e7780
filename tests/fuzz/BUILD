load(":seeds.bzl", "seeds")

package(default_testonly = True)

cc_library(
    name = "checks",
    srcs = [
        "checks.cc",
        "mutation.cc",
    ],
    hdrs = [
        "checks.h",
        "mutation.h",
    ],
    deps = [
        "//tests/engine:cases",
        "//tools/runtime:model",
    ],
)

cc_binary(
    name = "write_layer_seeds",
    srcs = ["write_layer_seeds.cc"],
    deps = ["//tests/engine:cases"],
)

py_binary(
    name = "write_float_seeds",
    srcs = ["write_float_seeds.py"],
    deps = ["//tests:float_graphs"],
)

seeds(
    name = "seeds",
    srcs = ["//tests:released_graphs"],
    writers = [
        ":write_float_seeds",
        ":write_layer_seeds",
    ],
)

cc_test(
    name = "mutation_test",
    size = "large",
    srcs = ["mutation_test.cc"],
    args = ["$(rootpath :seeds)"],
    data = [":seeds"],
    linkstatic = True,
    deps = [":checks"],
)

cc_test(
    name = "refusal_test",
    srcs = ["refusal_test.cc"],
    linkstatic = True,
    deps = [":checks"],
)

# These need --config=fuzz.
[
    cc_binary(
        name = name.lower() + "_fuzzer",
        srcs = ["fuzzer.cc"],
        data = [":seeds"],
        linkopts = ["-fsanitize=fuzzer"],
        local_defines = ["GRAPHPRESS_CHECK=Check" + name],
        tags = ["manual"],
        deps = [":checks"],
    )
    for name in [
        "Graph",
        "Region",
    ]
]
