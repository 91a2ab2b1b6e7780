"""A folder of graphs for the fuzzers to start from."""

def _seeds(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    writers = [writer[DefaultInfo].files_to_run for writer in ctx.attr.writers]
    ctx.actions.run_shell(
        inputs = ctx.files.srcs,
        tools = writers,
        outputs = [folder],
        command = " && ".join(
            ["%s %s" % (writer.executable.path, folder.path) for writer in writers] +
            ["cp %s %s" % (file.path, folder.path) for file in ctx.files.srcs],
        ),
        env = {"TF_CPP_MIN_LOG_LEVEL": "3"},
        use_default_shell_env = True,
    )
    return DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))

seeds = rule(
    implementation = _seeds,
    attrs = {
        "srcs": attr.label_list(allow_files = True),
        # For the target, which spares a second build of the kernels.
        "writers": attr.label_list(cfg = "target"),
    },
)
