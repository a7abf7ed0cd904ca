"""What an operator has set: a pool's policy, quotas, tenants and templates."""

from msgspec import Struct

from allotd.messages.configuration import Setting


class Configuration(Struct):
    settings: list[Setting]  # the messages that would set them
