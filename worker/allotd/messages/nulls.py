"""A message may have a field that its type lacks, if that field is `null`.

Some generators make one struct for every type of message, and it writes all of their fields.
"""

import msgspec
from msgspec import Raw

_NULL = Raw(b"null")
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_read_list = msgspec.json.Decoder(list[Raw]).decode


def without_nulls(message: bytes | Raw) -> bytes:
    """Of a message whose form has been checked. What is left keeps its bytes, since `meta` must come back untouched."""
    fields = {key: value for key, value in _read_fields(message).items() if value != _NULL}
    if "messages" in fields:  # of a config.change
        inner = [Raw(without_nulls(each)) for each in _read_list(fields["messages"])]
        fields["messages"] = Raw(msgspec.json.encode(inner))
    return msgspec.json.encode(fields)
