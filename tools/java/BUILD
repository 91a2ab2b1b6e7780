load(":aar.bzl", "aar")

package(default_visibility = ["//visibility:public"])

# Java 8's bytecode suits every Android build. Bazel's own Java rules would download a JDK.
genrule(
    name = "classes",
    srcs = glob(["src/**/*.java"]),
    outs = ["graphpress.jar"],
    cmd = """
        classes=$$(mktemp -d)
        $(location @jdk//:bin/javac) --release 8 -Xlint:all,-options -Werror -parameters \\
            -d $$classes $(SRCS)
        $(location @jdk//:bin/jar) --create --date=2000-01-01T00:00:00Z --file=$@ -C $$classes .
        rm -r $$classes
    """,
    tools = [
        "@jdk//:bin/jar",
        "@jdk//:bin/javac",
    ],
)

cc_binary(
    name = "libgraphpress_jni.so",
    srcs = ["jni.cc"],
    additional_linker_inputs = ["exports.lds"],
    linkopts = [
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,-z,nodelete",  # The pool's threads outlive a class loader.
    ],
    linkshared = True,
    deps = ["//tools/runtime"] + select({
        "@platforms//os:android": [],  # The NDK has jni.h.
        "//conditions:default": ["@jdk//:jni"],
    }),
)

aar(
    name = "aar",
    out = "graphpress.aar",
    classes = ":classes",
    files = [
        "AndroidManifest.xml",
        "proguard.txt",
    ],
    library = ":libgraphpress_jni.so",
    tags = ["manual"],  # It needs the NDK.
)
