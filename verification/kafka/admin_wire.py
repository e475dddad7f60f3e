"""The requests that change a topic, each sent once."""

import struct

from wire import CREATE_TOPICS, Wire, array, one_topic, string

LIST_OFFSETS, DELETE_RECORDS, DESCRIBE_CONFIGS, ALTER_CONFIGS, CREATE_PARTITIONS = 2, 21, 32, 33, 37
TOPIC = bytes([2])
OWN_SETTING = 1


def pairs(settings: dict[str, str]) -> bytes:
    return array([string(name) + string(value) for name, value in settings.items()])


def create_with(client: Wire, topic: str, partitions: int, settings: dict[str, str]) -> int:
    topics = array([string(topic) + struct.pack(">ihi", partitions, 1, 0) + pairs(settings)])
    return client.call(CREATE_TOPICS, 2, topics + bytes(5), True).in_topic().number("h")


def alter(client: Wire, topic: str, settings: dict[str, str]) -> int:
    resources = array([TOPIC + string(topic) + pairs(settings)])
    return int(client.call(ALTER_CONFIGS, 0, resources + bytes(1), True).take("ih")[1])


def grow(client: Wire, topic: str, partitions: int) -> int:
    topics = array([string(topic) + struct.pack(">ii", partitions, -1)])
    return client.call(CREATE_PARTITIONS, 0, topics + bytes(5), True).in_topic().number("h")


def delete_records(client: Wire, topic: str, offset: int) -> int:
    topics = one_topic(topic, [struct.pack(">iq", 0, offset)])
    return int(client.call(DELETE_RECORDS, 0, topics + bytes(4), True).in_topic().take("iiqh")[3])


def start_of(client: Wire, topic: str) -> int:
    """Returns the first offset of partition 0."""
    request = struct.pack(">i", -1) + one_topic(topic, [struct.pack(">iq", 0, -2)])
    return int(client.call(LIST_OFFSETS, 1, request).in_topic().take("iihqq")[4])


def settings_of(client: Wire, topic: str) -> dict[str, str]:
    """Returns the topic's own."""
    resources = array([TOPIC + string(topic) + struct.pack(">i", -1)])
    answer, own = client.call(DESCRIBE_CONFIGS, 1, resources + bytes(1), True), {}
    answer.take("ih")
    answer.sized()  # A message, and then the kind of the resource and its name.
    answer.take("b")
    answer.sized()
    for _ in range(answer.number("i")):
        name, value = answer.sized().decode(), answer.sized().decode()
        if answer.take("?b?i")[1] == OWN_SETTING:
            own[name] = value
    return own
