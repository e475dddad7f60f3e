import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.utils.Crc32C;

/** Fetch: its limits, its waits, and topics by their ids. */
final class FetchScript extends Subject {
    private static final int MIB = 1 << 20;
    private final Uuid id;

    FetchScript(Connection server) throws IOException {
        super(server);
        id = idOf(TOPIC);
    }

    void play() throws IOException {
        int[] limits = {0, 10, 61, 70, 250, 1000, 3500, MIB};
        int count = 0;
        for (int total : limits) {
            for (int each : limits) {
                for (long offset : new long[] {0, 1, 17, 31, 32, 45, 46, 1000, -1}) {
                    // A cycle of 13 lets each of the 12 versions meet each offset.
                    fetch(4 + count++ % 13 % 12, 1, 0, total, each, offset, 0, 1, 2);
                }
            }
        }
        for (int version : List.of(11, 15)) {
            fetch(version, 1, 0, MIB, MIB, 0, 9, 0);
            fetch(version, MIB, 400, MIB, MIB, 0, 0);
            fetch(version, 1, 400, MIB, MIB, 1, 3);
            fetch(version, 100, 20_000, MIB, MIB, 0, 0);
            fetch(version, MIB, 20_000, 100, MIB, 0, 0);
            fetch(version, 1, 20_000, MIB, MIB, 1000, 0);
        }
        for (int version = 13; version <= 15; version++) {
            byIds(version, UNKNOWN_ID, id);
        }
        for (int version = 7; version <= 15; version++) {
            say("no topics", server.call(version, new FetchRequestData().setMinBytes(1).setMaxWaitMs(20_000)));
            say("no session", server.call(version, new FetchRequestData().setSessionId(77).setSessionEpoch(3)));
            var committed = new FetchRequestData().setIsolationLevel((byte) 1).setRackId("rack").setTopics(List.of(topic(TOPIC, id, 0, MIB, 0, 9)));
            sayPartitions("committed " + version, (FetchResponseData) server.call(version, committed));
        }
    }

    /** An id that no topic has ends the wait at once, and spoils nothing else. */
    void byIds(int version, Uuid unknown, Uuid known) throws IOException {
        var topics = List.of(topic("", unknown, 0, MIB, 1, 2), topic("", known, 0, MIB, 0));
        var request = new FetchRequestData().setMinBytes(MIB).setMaxWaitMs(300).setTopics(topics);
        var response = (FetchResponseData) server.call(version, request);
        say("ids", response.responses().stream().map(it -> it.topicId().equals(known) + " " + it.partitions().size()).sorted().toList());
        sayPartitions("by id " + version, response);
    }

    void fetch(int version, int minBytes, int wait, int total, int each, long offset, int... partitions) throws IOException {
        var request = new FetchRequestData().setMinBytes(minBytes).setMaxWaitMs(wait).setMaxBytes(total)
            .setTopics(List.of(topic(TOPIC, id, offset, each, partitions)));
        long start = System.nanoTime();
        var response = (FetchResponseData) server.call(version, request);
        boolean waited = wait > 0 && (System.nanoTime() - start) / 1_000_000 >= wait - 2;
        sayPartitions(List.of("fetch", version, total, each, offset, waited), response);
    }

    static FetchRequestData.FetchTopic topic(String name, Uuid id, long offset, int maxBytes, int... partitions) {
        var topic = new FetchRequestData.FetchTopic().setTopic(name).setTopicId(id);
        for (int partition : partitions) {
            topic.partitions().add(new FetchRequestData.FetchPartition().setPartition(partition).setFetchOffset(offset).setPartitionMaxBytes(maxBytes));
        }
        return topic;
    }

    static void sayPartitions(Object label, FetchResponseData response) {
        var partitions = response.responses().stream().flatMap(it -> it.partitions().stream());
        for (var it : partitions.sorted(Comparator.comparing(it -> it.partitionIndex())).toList()) {
            var bytes = ((MemoryRecords) it.records()).buffer();
            // With an error, a broker sends now null and now an empty list.
            var aborted = it.errorCode() == 0 ? it.abortedTransactions() : null;
            say(label, it.partitionIndex(), it.errorCode(), it.highWatermark(), it.lastStableOffset(), it.logStartOffset(), aborted,
                it.preferredReadReplica(), bytes.remaining(), Crc32C.compute(bytes, 0, bytes.remaining()));
        }
    }
}
