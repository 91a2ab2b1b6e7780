"""A cc_library that the cross builds and the sanitized builds compile as one file.

Those builds start from nothing, and most of a small file's time goes to the standard headers. The
host's build keeps the files apart, so that an edit compiles only its own.
"""

def joined_library(name, srcs, **attributes):
    """Names in the anonymous namespaces of `srcs` must differ.

    Args:
      name: The library's name.
      srcs: Files of this package.
      **attributes: Any others of cc_library.
    """
    joined = name + "_joined.cc"
    lines = ['#include "%s/%s"' % (native.package_name(), file) for file in srcs]
    native.genrule(
        name = name + "_joined",
        outs = [joined],
        cmd = "cat >$@ <<END\n%s\nEND" % "\n".join(lines),
        visibility = ["//visibility:private"],
    )

    def if_joined(value, otherwise):
        return select({
            "//tools:sanitized": value,
            "//third_party/manylinux:old_glibc": value,
            "@platforms//os:android": value,
            "//conditions:default": otherwise,
        })

    native.cc_library(
        name = name,
        srcs = if_joined([joined], srcs),
        textual_hdrs = if_joined(srcs, []),
        **attributes
    )
