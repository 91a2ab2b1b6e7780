"""Makes a cc_library of a model, with XLA's ahead-of-time compiler."""

def _model_file(ctx):
    if len(ctx.files.graph) == 1:
        return ctx.files.graph[0]
    graphs = [file for file in ctx.files.graph if file.basename.startswith("saved_model.pb")]
    if len(graphs) != 1:
        fail("graph must be one file, or a filegroup of one SavedModel's files")
    return graphs[0]

def _run_compile_graph(ctx):
    ctx.actions.run_shell(
        command = '"$@" >/dev/null',
        arguments = [
            ctx.executable._tool.path,
            "--graph=" + _model_file(ctx).path,
            "--output_prefix=" + ctx.outputs.header.path.removesuffix(".h"),
        ] + ctx.attr.flags,
        inputs = ctx.files.graph,
        outputs = [ctx.outputs.header] + ctx.outputs.sources,
        tools = [ctx.attr._tool.files_to_run],
        mnemonic = "CompileGraph",
        use_default_shell_env = True,
    )

_compiled_files = rule(
    implementation = _run_compile_graph,
    attrs = {
        "flags": attr.string_list(),
        "graph": attr.label(allow_files = True),
        "header": attr.output(),
        "sources": attr.output_list(),
        # Host and target are both x86-64 Linux, and "exec" would build the engine a second time.
        "_tool": attr.label(default = "//tools:compile_graph", executable = True, cfg = "target"),
    },
)

def compile_graph(
        name,
        graph,
        cpp_class,
        inputs = [],
        outputs = [],
        input_shapes = [],
        signature = "",
        saved_model_tags = ["serve"],
        target_cpu = "x86-64",
        **common):
    """A cc_library with the header NAME.h. The arguments are the tool's flags.

    Args:
      name: The library's name.
      graph: A GraphDef, a Keras file, or a filegroup of a SavedModel's files.
      cpp_class: The class to generate, with any namespaces.
      inputs: Tensors, in place of the model's own.
      outputs: Tensors, in place of the model's own.
      input_shapes: A list of sizes for each input.
      signature: Of a SavedModel, in place of its default one.
      saved_model_tags: Which graph of a SavedModel.
      target_cpu: x86-64, or that with -v2, -v3 or -v4.
      **common: Attributes that all rules have, such as visibility, tags and testonly.
    """
    common["target_compatible_with"] = common.get("target_compatible_with", []) + [
        Label("@platforms//cpu:x86_64"),
        Label("@platforms//os:linux"),
    ]
    sources = [name + suffix for suffix in (".kernels.cc", ".o", ".weights.o")]
    shapes = [",".join([str(size) for size in shape]) for shape in input_shapes]
    _compiled_files(
        name = name + "_files",
        graph = graph,
        flags = [
            "--cpp_class=" + cpp_class,
            "--inputs=" + ",".join(inputs),
            "--outputs=" + ",".join(outputs),
            "--input_shapes=" + ":".join(shapes),
            "--signature=" + signature,
            "--saved_model_tags=" + ",".join(saved_model_tags),
            "--target_cpu=" + target_cpu,
        ],
        header = name + ".h",
        sources = sources,
        **common
    )
    native.cc_library(
        name = name,
        srcs = sources,
        hdrs = [name + ".h"],
        copts = ["-march=" + target_cpu],
        implementation_deps = [Label("//tools/aot:eigen")],
        linkopts = ["-pthread"],
        linkstatic = True,
        **common
    )
