"""Compiler flags for code that goes to phones."""

# For code that is not timed.
FOR_SIZE = select({
    "@platforms//os:android": ["-Oz"],
    "//conditions:default": ["-Os"],
})

# For code that runs in every call, but has no inner loops.
SMALL_ON_PHONES = select({
    "@platforms//os:android": ["-Os"],
    "//conditions:default": [],
})
