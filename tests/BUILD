py_library(
    name = "support",
    testonly = True,
    srcs = [
        "conftest.py",
        "support.py",
    ],
    data = glob(["fixtures/*"]) + [
        "//:manual",
        "//:pyproject.toml",
        "//tools:benchmark_model",
        "//tools:graphpress",
        "//tools:quantize_graph",
    ],
    imports = ["."],
    deps = [
        "//py/graphpress",
        "//py/graphpress/cli",
    ],
)

[
    py_test(
        name = file.removesuffix(".py"),
        size = "large",
        srcs = [
            file,
            "pytest_main.py",
        ],
        args = ["$(location %s)" % file],
        main = "pytest_main.py",
        deps = [":support"],
    )
    for file in glob(["*_test.py"])
]
