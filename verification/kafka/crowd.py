"""Many consumers that have read everything, and wait in long polls."""

import resource
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from confluent_kafka import Consumer, Producer, TopicPartition


@contextmanager
def idle_consumers(address: str, topic: str, count: int, wait_ms: int = 500) -> Iterator[None]:
    """On leaving, each must wake for a new record."""

    def reaches_all(value: bytes) -> None:
        producer.produce(topic, value)
        assert producer.flush(60) == 0
        for consumer in consumers:
            message = consumer.poll(60)
            assert message is not None and message.value() == value

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    producer, consumers = Producer({"bootstrap.servers": address}), list[Consumer]()
    reaches_all(b"first")
    try:
        for number in range(count):
            group = {"group.id": f"{topic}-{number}", "fetch.wait.max.ms": str(wait_ms)}
            consumers.append(Consumer({"bootstrap.servers": address, **group}))
            consumers[-1].assign([TopicPartition(topic, 0, 1)])
        reaches_all(b"second")
        yield
        reaches_all(b"third")
    finally:
        with ThreadPoolExecutor(100) as pool:
            list(pool.map(Consumer.close, consumers))
