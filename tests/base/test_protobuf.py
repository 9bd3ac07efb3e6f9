import pytest

from truelap.base.protobuf import MALFORMED, decode


def test_each_wire_type_and_a_repeated_field():
    data = b"\x08\x96\x01" + b"\x12\x02hi" + b"\x1d1234" + b"\x2112345678" + b"\x08\x00"
    assert decode(memoryview(data)) == {1: [150, 0], 2: [b"hi"], 3: [b"1234"], 4: [b"12345678"]}


@pytest.mark.parametrize("data", [b"\x08", b"\x12\x05hi", b"\x0b", b"\x08" + b"\xff" * 50])
def test_a_cut_off_or_malformed_message_raises(data):
    with pytest.raises(MALFORMED):
        decode(memoryview(data))
