"""The parser of XLA's messages, on whatever a peer may send."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidetrace._xla import messages

DECODERS = (messages.decode_request, messages.decode_response, messages.decode_terminate)
numbers = st.integers(0, 2**64 - 1)
requests = st.builds(
    messages.Request, numbers, numbers, numbers, numbers, st.booleans(), st.binary()
)
# Well-formed, but with any type in any field.
shapes = st.recursive(
    st.binary(max_size=12),
    lambda inner: st.dictionaries(st.integers(1, 10), numbers | inner).map(messages._encode),
    max_leaves=12,
)


@given(shapes, st.integers(0, 60), st.integers(0, 3), st.binary(max_size=3))
def test_any_bytes_give_a_value_or_a_value_error(message, at, removed, added):
    for decode in DECODERS:
        with contextlib.suppress(ValueError):
            decode(message[:at] + added + message[at + removed :])


@given(requests, st.binary(), st.binary())
def test_a_request_survives_with_fields_of_a_later_release(request, repository, host):
    unknown = b"\xf9\x01" + bytes(8) + b"\xfd\x01" + bytes(4) + b"\xfa\x01\x01x"
    encoded = unknown + messages.encode_request(request, repository, host)
    assert messages.decode_request(encoded) == request


@given(requests, st.binary(min_size=1, max_size=300), st.data())
def test_a_reply_is_whole_or_refused(request, xspace, data):
    reply = messages.response_head(request, len(xspace)) + xspace
    assert messages.decode_response(reply) == xspace
    with pytest.raises(ValueError, match="cut short"):
        messages.decode_response(reply[: data.draw(st.integers(1, len(reply) - 1))])


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (b"\x08" + b"\x80" * 10 + b"\x01", "too long"),
        (b"\x00\x00", "tag"),
        (b"\x0b", "tag"),
        (b"\x0a" + b"\xff" * 9 + b"\x01", "cut short"),
        (b"\x09\x00", "cut short"),
        (b"\x08\x00" * 1000, "too many"),
    ],
    ids=range(6),
)
def test_malformed_messages(message, cause):
    for decode in DECODERS:
        with pytest.raises(ValueError, match=cause):
            decode(message)
