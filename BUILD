exports_files(["pyproject.toml"])

filegroup(
    name = "manual",
    srcs = ["README.md"] + glob(["docs/*.md"]),
    visibility = ["//tests:__pkg__"],
)
