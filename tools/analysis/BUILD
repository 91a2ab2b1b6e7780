# Its own RunTasks stands in for the engine's, so the engine must be linked statically.
cc_binary(
    name = "scaling",
    srcs = ["scaling.cc"],
    linkstatic = True,
    visibility = ["//tests:__pkg__"],
    deps = ["//tools/runtime:model"],
)
