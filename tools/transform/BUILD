cc_binary(
    name = "transform",
    srcs = ["main.cc"],
    visibility = ["//visibility:public"],
    deps = ["@tensorflow//:c_api"],
)
