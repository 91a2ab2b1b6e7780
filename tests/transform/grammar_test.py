"""Transform strings that nobody would write on purpose."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grammar_properties import KEYS, LONGEST_MESSAGE, TOKENS, VALUES, check
from graphpress.base.errors import InputError
from graphpress.transform.grammar import parse

LONG = 1_000_000  # Work that grew with its square would never end.


@st.composite
def steps(draw):
    name = draw(st.sampled_from(list(KEYS)))
    values = st.sampled_from(VALUES) | st.text(max_size=5).map('"{}"'.format)
    pairs = draw(st.lists(st.tuples(st.sampled_from(KEYS[name]), values), max_size=3))
    return f"{name}({', '.join(map('='.join, pairs))}) "


@settings(max_examples=500)
@given(steps() | st.lists(steps() | st.sampled_from(TOKENS) | st.text(max_size=3)).map("".join))
def test_any_string_is_refused_in_one_line_or_survives_printing(text):
    check(text)


@pytest.mark.parametrize(
    ("start", "repeated", "end", "message"),
    [
        ("", "a", "", "not recognized"),
        ("fold_constants(", "e", "=1)", "has no argument"),
        ("round_weights(num_steps=", "9", ")", "must be a whole number"),
        ("", " \\", "", "empty"),
        ("remove_nodes", "(", "", "expected key=value"),
        ('remove_nodes(op="', "a", "", "expected key=value"),
    ],
)
def test_a_long_mistake_gets_a_short_line(start, repeated, end, message):
    with pytest.raises(InputError, match=message) as refusal:
        parse(start + repeated * LONG + end)
    assert len(str(refusal.value)) < LONGEST_MESSAGE


@pytest.mark.parametrize("stray", ["\0", "\udc80"], ids=["nul", "not_utf8"])
def test_what_no_graph_or_command_can_hold_is_refused(stray):
    with pytest.raises(InputError, match="expected UTF-8 text"):
        parse(f"set_device(device=a{stray})")
