import java.io.IOException;
import java.util.Comparator;
import java.util.List;
import java.util.TreeSet;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.FindCoordinatorRequestData;
import org.apache.kafka.common.message.FindCoordinatorResponseData;
import org.apache.kafka.common.message.MetadataRequestData;
import org.apache.kafka.common.message.MetadataResponseData;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.protocol.types.RawTaggedField;

/** Metadata and FindCoordinator. */
final class MetadataScript extends Subject {
    MetadataScript(Connection server) {
        super(server);
    }

    void play() throws IOException {
        var id = idOf(TOPIC);
        for (int version = 4; version <= 12; version++) {
            metadata(version, id, null);
            metadata(version, id, List.of());
            metadata(version, id, List.of(named(TOPIC), named("absent"), named("../up"), named(TOPIC)));
        }
        for (int version = 10; version <= 12; version++) {
            metadata(version, id, List.of(named(null).setTopicId(id)));
            metadata(version, id, List.of(named("").setTopicId(id), named(null).setTopicId(UNKNOWN_ID)));
            metadata(version, id, List.of(named("absent").setTopicId(id)));
            metadata(version, id, List.of(named(TOPIC), named(null).setTopicId(UNKNOWN_ID)));
        }
        coordinators();
        unknownTags();
    }

    private static MetadataRequestData.MetadataRequestTopic named(String name) {
        return new MetadataRequestData.MetadataRequestTopic().setName(name);
    }

    private void metadata(int version, Uuid id, List<MetadataRequestData.MetadataRequestTopic> wanted) throws IOException {
        var request = new MetadataRequestData().setAllowAutoTopicCreation(false).setTopics(wanted);
        var response = (MetadataResponseData) server.call(version, request);
        var topics = new TreeSet<String>();
        for (var topic : response.topics()) {
            if (wanted == null && !topic.name().equals(TOPIC)) continue;
            topic.partitions().sort(Comparator.comparing(it -> it.partitionIndex()));
            // The endpoint has no leader epochs.
            topic.partitions().forEach(it -> it.setLeaderEpoch(-1));
            topics.add(topic.toString().replace(id.toString(), "ID"));
        }
        // A broker that refuses a whole request does not name itself, and the endpoint does.
        if (response.topics().stream().noneMatch(it -> it.errorCode() == Errors.INVALID_REQUEST.code())) {
            say("nodes", response.controllerId(), withoutPort(response.brokers()));
        }
        say("metadata", version, response.clusterAuthorizedOperations(), topics);
    }

    private void coordinators() throws IOException {
        for (int version = 0; version <= 3; version++) {
            var it = (FindCoordinatorResponseData) server.call(version, new FindCoordinatorRequestData().setKey("group"));
            say("coordinator", version, withoutPort(it.setErrorMessage(null)));
        }
        for (var keys : List.of(List.<String>of(), List.of("group"), List.of("b", "", "a", "b", "é".repeat(200)))) {
            var response = (FindCoordinatorResponseData) server.call(4, new FindCoordinatorRequestData().setCoordinatorKeys(keys));
            response.coordinators().forEach(it -> it.setErrorMessage(null));
            say("coordinators", withoutPort(response));
        }
        // Share groups came with a later version.
        var shared = new FindCoordinatorRequestData().setKeyType((byte) 2).setCoordinatorKeys(List.of("group"));
        say("coordinators", ((FindCoordinatorResponseData) server.call(4, shared)).coordinators().get(0).setErrorMessage(null));
    }

    /** A later client may add tagged fields to any structure. */
    private void unknownTags() throws IOException {
        var tags = List.of(new RawTaggedField(40, new byte[0]), new RawTaggedField(300, new byte[200]));
        var wanted = List.of(named("absent"), named(TOPIC));
        wanted.forEach(it -> it.unknownTaggedFields().addAll(tags));
        metadata(12, idOf(TOPIC), wanted);
    }

    private String withoutPort(Object answer) {
        return answer.toString().replace("port=" + server.port, "port=PORT");
    }
}
