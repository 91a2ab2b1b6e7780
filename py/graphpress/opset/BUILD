# The op library is built from these, so they cannot depend on it.
TABLE = [
    "__init__.py",
    "float_equivalents.py",
    "int8.py",
    "registration.py",
    "spec.py",
]

py_library(
    name = "table",
    srcs = TABLE,
    visibility = ["//tools/ops:__pkg__"],
    deps = ["//py/graphpress/base"],
)

py_library(
    name = "opset",
    srcs = glob(
        ["**/*.py"],
        exclude = TABLE,
    ),
    visibility = [
        "//py/graphpress:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":table",
        "//py/graphpress/rewrite",
    ],
)
