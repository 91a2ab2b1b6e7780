load("//tools:size.bzl", "FOR_SPEED")

package(default_visibility = ["//visibility:private"])

AVX2 = [
    "-mavx2",
    "-mfma",
]

AVX512 = AVX2 + [
    "-mavx512f",
    "-mavx512bw",
    "-mavx512dq",
    # GCC 12 warns about its own AVX-512 header.
    "-Wno-uninitialized",
    "-Wno-maybe-uninitialized",
]

AVX512_VNNI = AVX512 + [
    "-mavx512vl",
    "-mavx512vnni",
]

# Each has a folder of its name. What these flags leave out is written in assembly.
X86_SETS = {
    "amx": AVX512_VNNI,
    "avx2": AVX2,
    "avx512": AVX512,
    "avx512_vnni": AVX512_VNNI,
    "avx_vnni": AVX2,
}

# The sets whose kernels another one uses too.
BORROWS = {
    "amx": [":avx512_vnni"],
    "avx512_vnni": [":avx512"],
    "avx_vnni": [":avx2"],
}

# The source, the CPUs and the flags of each.
ARM_SETS = {
    "dotprod": (
        "dotprod",
        "arm64",
        ["-march=armv8.2-a+dotprod"],
    ),
    "i8mm": (
        "i8mm",
        "arm64",
        ["-march=armv8.2-a+dotprod+i8mm"],
    ),
    "neon": ("neon", "arm64", []),
    "neon_v7": (
        "neon",
        "armv7",
        ["-mfpu=neon"],
    ),
    "neon_v7_fma": (
        "neon",
        "armv7",
        [
            "-mfpu=neon-vfpv4",
            "-DGRAPHPRESS_NEON_FMA",
        ],
    ),
}

# Hardly any Android device has AVX-512, so apps do not carry its kernels. The sanitizers see those
# in their emulated form.
config_setting(
    name = "android_x86_64",
    constraint_values = [
        "@platforms//cpu:x86_64",
        "@platforms//os:android",
    ],
    visibility = ["//tools:__subpackages__"],
)

config_setting(
    name = "sanitized_x86_64",
    constraint_values = ["@platforms//cpu:x86_64"],
    define_values = {"sanitized": "true"},
)

NARROW_X86_SETS = [
    ":avx2",
    ":avx_vnni",
]

cc_library(
    name = "kernels",
    srcs = glob(["*.cc"]) + [
        "int16_limits.h",
        "reference/reference.cc",
    ],
    hdrs = [
        "buffer.h",
        "cpu.h",
        "dispatch.h",
        "groups.h",
        "memory_limit.h",
        "packing.h",
        "pairing.h",
        "weight_pages.h",
    ],
    copts = FOR_SPEED + ["-Wno-psabi"],  # Wide vectors are passed only within one file.
    local_defines = select({
        ":android_x86_64": ["GRAPHPRESS_WITHOUT_AVX512"],
        ":sanitized_x86_64": ["GRAPHPRESS_WITHOUT_AVX512"],
        "//conditions:default": [],
    }),
    visibility = [
        "//tests:__subpackages__",
        "//tools/engine:__pkg__",
        "//tools/graphdef:__pkg__",
    ],
    deps = [":simd"] + select({
        ":android_x86_64": NARROW_X86_SETS,
        ":sanitized_x86_64": NARROW_X86_SETS,
        "@platforms//cpu:x86_64": [":" + name for name in X86_SETS],
        "@platforms//cpu:arm64": [
            ":dotprod",
            ":i8mm",
            ":neon",
        ],
        "@platforms//cpu:armv7": [
            ":neon_v7",
            ":neon_v7_fma",
        ],
        "//conditions:default": [],
    }),
)

cc_library(
    name = "interface",
    hdrs = [
        "attention_kernels.h",
        "float_kernels.h",
        "formats.h",
        "group_kernels.h",
        "kernels.h",
        "paired_kernels.h",
        "sparse_kernels.h",
        "step_list_kernels.h",
    ],
)

cc_library(
    name = "simd",
    hdrs = glob(["*/*.h"]) + ["intrinsics.h"],
    deps = [":interface"],
)

[
    cc_library(
        name = name,
        srcs = glob([name + "/*.cc"]),
        copts = flags + [
            "-fomit-frame-pointer",
            "-Wno-ignored-attributes",
        ],
        target_compatible_with = ["@platforms//cpu:x86_64"],
        deps = [":simd"] + BORROWS.get(name, []),
    )
    for name, flags in X86_SETS.items()
]

[
    cc_library(
        name = name,
        srcs = ["arm/%s.cc" % source],
        copts = flags + ["-Wno-psabi"],
        target_compatible_with = ["@platforms//cpu:" + cpu],
        deps = [":simd"],
    )
    for name, (source, cpu, flags) in ARM_SETS.items()
]

# The sets that few machines have, for any CPU.
cc_library(
    name = "emulated",
    testonly = True,
    srcs = glob(
        [name + "/*.cc" for name in X86_SETS],
        exclude = ["avx2/avx2.cc"],
    ),
    copts = [
        "-O1",
        # The instructions define what overflow gives.
        "-fwrapv",
        "-fno-sanitize=float-cast-overflow",
        "-Wno-psabi",
        "-Wno-ignored-attributes",
    ],
    local_defines = [
        "GRAPHPRESS_EMULATE",
        "GRAPHPRESS_QUICK_TO_COMPILE",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":simd",
        "@simde",
    ],
)
