import java.io.IOException;
import java.util.List;
import org.apache.kafka.common.message.ListOffsetsRequestData;
import org.apache.kafka.common.message.ListOffsetsResponseData;

/** ListOffsets: each kind of lookup in each version. */
final class ListOffsetsScript extends Subject {
    ListOffsetsScript(Connection server) {
        super(server);
    }

    void play() throws IOException {
        for (int version = 1; version <= 8; version++) {
            // Partition 2 has many records of the same time.
            for (int partition : List.of(0, 1, 2, 9)) {
                for (long time : new long[] {-1, -2, -3, -4, -5, -9, 0, 1000, 1001, 3005, 3015, 10_005, 29_000, 40_015, 1 << 30}) {
                    var it = find(version, version > 1 ? partition % 2 : 0, TOPIC, partition, time);
                    say("list", version, partition, time, it.errorCode(), it.offset(), it.timestamp());
                }
            }
        }
    }

    ListOffsetsResponseData.ListOffsetsPartitionResponse find(int version, int isolation, String name, int partition, long time) throws IOException {
        var wanted = new ListOffsetsRequestData.ListOffsetsPartition().setPartitionIndex(partition).setTimestamp(time);
        var topic = new ListOffsetsRequestData.ListOffsetsTopic().setName(name).setPartitions(List.of(wanted));
        var request = new ListOffsetsRequestData().setReplicaId(-1).setIsolationLevel((byte) isolation).setTopics(List.of(topic));
        return ((ListOffsetsResponseData) server.call(version, request)).topics().get(0).partitions().get(0);
    }
}
