package(default_visibility = ["//visibility:public"])

cc_library(
    name = "model",
    srcs = ["model.cc"],
    hdrs = ["model.h"],
    visibility = [
        "//tests:__subpackages__",
        "//tools/analysis:__pkg__",
        "//tools/benchmark:__pkg__",
    ],
    deps = [
        "//tools/engine",
    ],
)

# The C API, for Bazel targets to depend on.
cc_library(
    name = "runtime",
    srcs = ["c_api.cc"],
    hdrs = ["graphpress.h"],
    deps = [":model"],
    alwayslink = True,
)

cc_binary(
    name = "libgraphpress.so",
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--strip-all",  # The names of its own functions would be an eighth of the file.
        "-Wl,-soname,libgraphpress.so",
        "-Wl,-z,nodelete",  # The pool's threads outlive a dlclose.
    ],
    linkshared = True,
    deps = [":runtime"],
)

cc_binary(
    name = "example",
    srcs = ["example.c"],
    deps = [":runtime"],
)
