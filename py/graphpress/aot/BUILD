py_library(
    name = "aot",
    srcs = glob(["*.py"]),
    data = ["runtime.cc"] + glob(["abseil/**"]),
    visibility = ["//py/graphpress/cli:__pkg__"],
    deps = ["//py/graphpress/models"],
)

# With a prefix, these are searched before the wheel's headers of the same names.
cc_library(
    name = "abseil",
    hdrs = glob(["abseil/**"]),
    strip_include_prefix = "abseil",
)

cc_library(
    name = "runtime",
    srcs = ["runtime.cc"],
    defines = ["EIGEN_NO_DEBUG"],
    linkopts = ["-pthread"],
    visibility = ["//tools/aot:__pkg__"],
    deps = [
        ":abseil",
        "@tensorflow//:xla_aot_runtime",
    ],
)
