"""A Kafka cluster for a test or a benchmark: librdkafka's mock on loopback, or the one in `TRANSOM_KAFKA_BROKERS`."""

import ctypes
import os
import uuid
from ctypes import c_char_p, c_int, c_int16, c_size_t, c_void_p

import psutil
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

QUIET = {"enable.metrics.push": "false"}
FETCH, METADATA = 1, 3


class Cluster:
    def __init__(self, address):
        self.address = address
        settings = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 200}
        self.producer = Producer(settings | QUIET | {"enable.idempotence": True, "linger.ms": 1})

    def new_topic(self, partitions=1, prefix="transom"):
        name = f"{prefix}-{uuid.uuid4().hex[:12]}"
        self.create_topic(name, partitions)
        return name

    def send(self, topic, values, partition=0, key=None):
        failures = []
        for value in values:
            self.producer.produce(topic, value, key, partition, on_delivery=lambda error, _: failures.append(error))
        assert self.producer.flush(60) == 0
        assert not any(failures), failures

    def close(self):
        self.producer.close()


class RealCluster(Cluster):
    def __init__(self, address):
        super().__init__(address)
        self.admin, self.topics = AdminClient({"bootstrap.servers": address} | QUIET), []

    def create_topic(self, name, partitions):
        self.admin.create_topics([NewTopic(name, partitions)])[name].result(60)
        self.topics.append(name)

    def close(self):
        super().close()
        for deletion in self.admin.delete_topics(self.topics).values() if self.topics else ():
            deletion.result(60)


class MockCluster(Cluster):
    """One broker in this process. It keeps the last 5 MB of each partition."""

    def __init__(self):
        # The copy that `confluent_kafka` has loaded.
        self._library = ctypes.CDLL(next(m.path for m in psutil.Process().memory_maps() if "librdkafka" in m.path))
        settings, error = c_void_p(self._call("conf_new", returns=c_void_p)), ctypes.create_string_buffer(512)
        for name, value in (QUIET | {"log_level": "0"}).items():
            assert self._call("conf_set", settings, name.encode(), value.encode(), error, c_size_t(512)) == 0
        self._owner = c_void_p(self._call("new", 0, settings, error, c_size_t(512), returns=c_void_p))
        self._cluster = c_void_p(self._call("mock_cluster_new", self._owner, 1, returns=c_void_p))
        self.set_controller(1)
        super().__init__(self._call("mock_cluster_bootstraps", self._cluster, returns=c_char_p).decode())

    def _call(self, name, *arguments, returns=c_int):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = returns
        return function(*arguments)

    def _mock(self, name, *arguments):
        assert self._call(f"mock_{name}", self._cluster, *arguments) == 0

    def create_topic(self, name, partitions):
        self._mock("topic_create", name.encode(), partitions, 1)

    def delete_topic(self, name):
        self._mock("topic_delete", name.encode())
        # The producer remembers the old topic's partitions and sequence numbers.
        super().close()
        super().__init__(self.address)

    def set_controller(self, broker):
        self._call("mock_set_controller_id", self._cluster, broker, returns=None)

    def set_topic_error(self, name, code):
        self._call("mock_topic_set_error", self._cluster, name.encode(), code, returns=None)

    def elect(self, topic, partition=0):
        """Starts a new leader epoch."""
        self._mock("partition_set_leader", topic.encode(), partition, 1)

    def hide_topic_ids(self):
        """A topic that is made again then looks to a client like the same one with another log."""
        for request, newest in [(METADATA, 9), (FETCH, 11)]:
            self._mock("set_apiversion", c_int16(request), c_int16(0), c_int16(newest))

    def fail_fetches(self, topic, partition, code, count):
        self._mock("partition_push_request_errors", topic.encode(), partition, FETCH, c_size_t(count), *[code] * count)

    def go_down(self):
        self._mock("broker_set_down", 1)

    def come_up(self):
        self._mock("broker_set_up", 1)

    def close(self):
        super().close()
        self._call("mock_cluster_destroy", self._cluster, returns=None)
        self._call("destroy", self._owner, returns=None)


def any_cluster():
    address = os.environ.get("TRANSOM_KAFKA_BROKERS")
    return RealCluster(address) if address else MockCluster()
