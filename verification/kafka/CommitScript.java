import java.io.IOException;
import java.util.List;
import org.apache.kafka.common.message.DeleteGroupsRequestData;
import org.apache.kafka.common.message.DescribeGroupsRequestData;
import org.apache.kafka.common.message.OffsetCommitRequestData;
import org.apache.kafka.common.message.OffsetDeleteRequestData;
import org.apache.kafka.common.message.OffsetDeleteResponseData;
import org.apache.kafka.common.message.OffsetFetchRequestData;
import org.apache.kafka.common.message.OffsetFetchResponseData;

/** OffsetCommit, OffsetFetch and OffsetDelete, for groups that have no members. */
final class CommitScript extends Subject {
    CommitScript(Connection server) {
        super(server);
    }

    void play() throws IOException {
        record Case(int generation, String member, int partition, long offset, String metadata) {}
        for (int version = 2; version <= 8; version++) {
            String group = "group" + version;
            for (var it : List.of(new Case(3, "nobody", 0, 1, ""), new Case(-1, "", 0, 5, "note"), new Case(-1, "", 1, 1000, null),
                    new Case(-1, "", 0, 2, "x".repeat(200)), new Case(-1, "", 9, 1, ""), new Case(-1, "", 0, 3, "x".repeat(4097)),
                    new Case(3, "nobody", 0, 1, ""))) {
                var request = commit(group, it.partition, it.offset, it.metadata).setGenerationIdOrMemberEpoch(it.generation).setMemberId(it.member);
                say("commit", version, server.call(version, request));
                say("committed", committed(version - 1, group, List.of(0, 1, 2, 9)));
            }
        }
        for (int version = 2; version <= 7; version++) {
            say("all committed", committed(version, "group8", null));
            say("all committed", committed(version, "other", null));
        }
        batches();
        deletions();
    }

    private void batches() throws IOException {
        var some = List.of(new OffsetFetchRequestData.OffsetFetchRequestTopics().setName(TOPIC).setPartitionIndexes(List.of(1, 9, 0)),
            new OffsetFetchRequestData.OffsetFetchRequestTopics().setName("absent").setPartitionIndexes(List.of(0)));
        var groups = List.of(group("group2", null), group("group3", some), group("group4", List.of()), group("other", some),
            group("another", null), group("", null));
        for (int count : List.of(0, 1, groups.size())) {
            say("batch", server.call(8, new OffsetFetchRequestData().setRequireStable(count > 1).setGroups(groups.subList(0, count))));
        }
    }

    private static OffsetFetchRequestData.OffsetFetchRequestGroup group(String name, List<OffsetFetchRequestData.OffsetFetchRequestTopics> topics) {
        return new OffsetFetchRequestData.OffsetFetchRequestGroup().setGroupId(name).setTopics(topics);
    }

    private void deletions() throws IOException {
        delete("other", TOPIC, 0);
        delete("", TOPIC, 0);
        delete("group2", "absent", 0);
        delete("group2", TOPIC);
        delete("group2", TOPIC, 0, 2, 9, -1);
        say("committed", committed(7, "group2", null));
        // The group outlasts its last commit.
        delete("group2", TOPIC, 1);
        delete("group2", TOPIC, 1);
        say("committed", committed(7, "group2", null));
        say("describe", server.call(5, new DescribeGroupsRequestData().setGroups(List.of("group2", "group3"))));
        for (int version = 2; version <= 8; version++) {
            say("delete", server.call(version % 3, new DeleteGroupsRequestData().setGroupsNames(List.of("group" + version))));
            say("committed", committed(7, "group" + version, null));
        }
    }

    void delete(String group, String name, int... partitions) throws IOException {
        var topic = new OffsetDeleteRequestData.OffsetDeleteRequestTopic().setName(name);
        for (int partition : partitions) {
            topic.partitions().add(new OffsetDeleteRequestData.OffsetDeleteRequestPartition().setPartitionIndex(partition));
        }
        var request = new OffsetDeleteRequestData().setGroupId(group);
        request.topics().add(topic);
        var response = (OffsetDeleteResponseData) server.call(0, request);
        var codes = response.topics().stream().flatMap(it -> it.partitions().stream()).map(Object::toString).sorted();
        say("delete commits", group, name, response.errorCode(), codes.toList());
    }

    static OffsetCommitRequestData commit(String group, int partition, long offset, String metadata) {
        var commit = new OffsetCommitRequestData.OffsetCommitRequestPartition()
            .setPartitionIndex(partition).setCommittedOffset(offset).setCommittedMetadata(metadata);
        var topic = new OffsetCommitRequestData.OffsetCommitRequestTopic().setName(TOPIC).setPartitions(List.of(commit));
        return new OffsetCommitRequestData().setGroupId(group).setTopics(List.of(topic));
    }

    OffsetFetchResponseData committed(int version, String group, List<Integer> partitions) throws IOException {
        var topic = new OffsetFetchRequestData.OffsetFetchRequestTopic().setName(TOPIC).setPartitionIndexes(partitions);
        var request = new OffsetFetchRequestData().setGroupId(group).setTopics(partitions == null ? null : List.of(topic));
        return (OffsetFetchResponseData) server.call(version, request);
    }
}
