"""Writes the C++ calls that register the ops, from the op table in Python."""

_PYTHON = "@bazel_tools//tools/python:toolchain_type"

def _op_table(ctx):
    sources = ctx.attr.table[PyInfo].transitive_sources
    root = sources.to_list()[0].path.rpartition("/graphpress/")[0]

    # A py_binary would need a python3 on the PATH too, which a pip build may lack.
    ctx.actions.run(
        executable = ctx.toolchains[_PYTHON].py3_runtime.interpreter_path,
        arguments = ["-B", "-S", "-m", "graphpress.opset.registration", ctx.outputs.out.path],
        inputs = sources,
        outputs = [ctx.outputs.out],
        env = {"PYTHONPATH": root},
    )

op_table = rule(
    implementation = _op_table,
    attrs = {
        "out": attr.output(mandatory = True),
        "table": attr.label(providers = [PyInfo]),
    },
    toolchains = [_PYTHON],
)
