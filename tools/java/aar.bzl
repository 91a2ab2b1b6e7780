"""Packs an Android library, with its native part built for each ABI."""

_PLATFORMS = {"arm64-v8a": "arm64", "armeabi-v7a": "arm", "x86_64": "x86_64"}

def _for_each_abi(_settings, _attributes):
    return {
        abi: {
            "//command_line_option:cpu": "android_" + name,
            "//command_line_option:platforms": "//third_party/android:" + name,
        }
        for abi, name in _PLATFORMS.items()
    }

_each_abi = transition(
    implementation = _for_each_abi,
    inputs = [],
    outputs = ["//command_line_option:cpu", "//command_line_option:platforms"],
)

def _aar(ctx):
    entries = {file.basename: file for file in ctx.files.files}
    entries["classes.jar"] = ctx.file.classes
    entries["R.txt"] = ctx.actions.declare_file("R.txt")  # The format needs it, even if empty.
    ctx.actions.write(entries["R.txt"], "")
    for abi, target in ctx.split_attr.library.items():
        (library,) = target.files.to_list()
        entries["jni/%s/%s" % (abi, library.basename)] = library
    copies = ['install -D %s "$folder/%s"' % (file.path, name) for name, file in entries.items()]
    pack = '%s --create --no-manifest --date=2000-01-01T00:00:00Z --file=%s -C "$folder" .'
    ctx.actions.run_shell(
        command = " && ".join(["folder=$(mktemp -d)"] + copies + [
            pack % (ctx.file._jar.path, ctx.outputs.out.path),
            'rm -r "$folder"',
        ]),
        inputs = entries.values() + [ctx.file._jar],
        outputs = [ctx.outputs.out],
    )

aar = rule(
    implementation = _aar,
    attrs = {
        "classes": attr.label(allow_single_file = True),
        "files": attr.label_list(allow_files = True),
        "library": attr.label(cfg = _each_abi),
        "out": attr.output(),
        "_jar": attr.label(default = "@jdk//:bin/jar", allow_single_file = True),
    },
)
