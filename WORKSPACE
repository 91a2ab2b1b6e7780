workspace(name = "graphpress")

load("//third_party:repositories.bzl", "jdk", "python_environment", "simde_headers", "tensorflow_wheel")
load("//third_party/android:repositories.bzl", "android_toolchains")
load("//third_party/manylinux:repositories.bzl", "manylinux_toolchain")

python_environment(name = "python")

tensorflow_wheel(name = "tensorflow")

simde_headers(name = "simde")

jdk(name = "jdk")

android_toolchains(name = "android")

manylinux_toolchain(name = "manylinux_aarch64")

register_toolchains("@python//:toolchain")

# Bazel's built-in rules load these three, and would otherwise download them.
local_repository(
    name = "bazel_skylib",
    path = "third_party/shims/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "third_party/shims/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "third_party/shims/rules_python",
)
