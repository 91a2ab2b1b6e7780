exports_files(["pyproject.toml"])

filegroup(
    name = "manual",
    srcs = [
        "CHANGELOG.md",
        "README.md",
    ] + glob([
        "docs/*.md",
        "examples/*.py",
    ]),
    visibility = ["//tests:__pkg__"],
)
