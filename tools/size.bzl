"""Compiler flags for code that is not timed, and that goes to phones."""

FOR_SIZE = select({
    "@platforms//os:android": ["-Oz"],
    "//conditions:default": ["-Os"],
})
