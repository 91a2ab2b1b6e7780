package(default_visibility = ["//visibility:private"])

X86_64 = ["@platforms//cpu:x86_64"]

cc_library(
    name = "kernels",
    srcs = [
        "dispatch.cc",
        "int16_runs.cc",
        "int16_runs.h",
        "packing.cc",
        "reference/reference.cc",
    ],
    hdrs = [
        "buffer.h",
        "dispatch.h",
        "packing.h",
    ],
    copts = ["-O3"],
    visibility = [
        "//tests:__subpackages__",
        "//tools/engine:__pkg__",
    ],
    deps = [":interface"] + select({
        "@platforms//cpu:x86_64": [
            ":avx2",
            ":avx512_vnni",
        ],
        "//conditions:default": [],
    }),
)

cc_library(
    name = "interface",
    hdrs = ["kernels.h"],
)

cc_library(
    name = "simd",
    hdrs = ["simd/kernels_inl.h"],
    deps = [":interface"],
)

cc_library(
    name = "avx2",
    srcs = ["avx2/avx2.cc"],
    copts = [
        "-mavx2",
        "-fomit-frame-pointer",
    ],
    target_compatible_with = X86_64,
    deps = [":simd"],
)

cc_library(
    name = "avx512_vnni",
    srcs = ["avx512_vnni/avx512_vnni.cc"],
    copts = [
        "-mavx512f",
        "-mavx512bw",
        "-mavx512vnni",
        # GCC 12 warns about its own AVX-512 header.
        "-Wno-uninitialized",
        "-Wno-maybe-uninitialized",
    ],
    target_compatible_with = X86_64,
    deps = [":simd"],
)

cc_library(
    name = "emulated_avx512_vnni",
    testonly = True,
    srcs = [
        "avx512_vnni/avx512_vnni.cc",
        "avx512_vnni/emulation.h",
    ],
    copts = [
        "-O1",
        "-Wno-psabi",
    ],
    local_defines = ["GRAPHPRESS_EMULATE"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":simd",
        "@simde",
    ],
)
