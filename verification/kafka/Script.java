import java.io.IOException;
import java.util.List;
import java.util.stream.IntStream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.CreateTopicsRequestData;
import org.apache.kafka.common.message.CreateTopicsResponseData;
import org.apache.kafka.common.message.DeleteTopicsRequestData;
import org.apache.kafka.common.message.DeleteTopicsResponseData;
import org.apache.kafka.common.message.FindCoordinatorRequestData;
import org.apache.kafka.common.message.FindCoordinatorResponseData;

/**
 * Sends single requests, in Kafka's own encoding, and prints what any broker must answer alike.
 * Usage: Script PORT
 */
public final class Script extends Subject {
    private Script(Connection server) {
        super(server);
    }

    public static void main(String[] arguments) throws Exception {
        try (var server = new Connection(Integer.parseInt(arguments[0]))) {
            var script = new Script(server);
            script.create();
            new MetadataScript(server).play();
            new ProduceScript(server).play();
            new FetchScript(server).play();
            new ListOffsetsScript(server).play();
            new CommitScript(server).play();
            new GroupScript(server).play();
            script.delete();
        }
    }

    private void create() throws Exception {
        record Case(String name, int partitions, int replicas) {}
        for (var it : List.of(new Case(TOPIC, 5, 1), new Case(TOPIC, 5, 1), new Case("../up", 1, 1), new Case("..", 1, 1),
                new Case("x".repeat(250), 1, 1), new Case("none", 0, 1), new Case("copies", 1, 2))) {
            say("create", it, create(it.name, it.partitions, it.replicas));
        }
        // A broker takes a moment to lead its new partitions, and to load its coordinator.
        awaitLeaders(5);
        await(() -> ((FindCoordinatorResponseData) server.call(2, new FindCoordinatorRequestData().setKey("group"))).errorCode() == 0);
        await(() -> new CommitScript(server).committed(5, "group", List.of(0)).errorCode() == 0);
    }

    private short create(String name, int partitions, int replicas) throws IOException {
        var request = new CreateTopicsRequestData().setTimeoutMs(9000);
        request.topics().add(new CreateTopicsRequestData.CreatableTopic()
            .setName(name).setNumPartitions(partitions).setReplicationFactor((short) replicas));
        return ((CreateTopicsResponseData) server.call(4, request)).topics().find(name).errorCode();
    }

    private void awaitLeaders(int partitions) throws Exception {
        for (int partition : IntStream.range(0, partitions).toArray()) {
            await(() -> new ListOffsetsScript(server).find(5, 0, TOPIC, partition, -1).errorCode() == 0);
        }
    }

    /** A topic that is made again under the same name is not the one that the old id stood for. */
    private void delete() throws Exception {
        var oldId = idOf(TOPIC);
        delete(TOPIC);
        delete("absent");
        say("create again", create(TOPIC, 1, 1));
        await(() -> !List.of(oldId, Uuid.ZERO_UUID).contains(idOf(TOPIC)));
        awaitLeaders(1);
        new FetchScript(server).byIds(13, oldId, idOf(TOPIC));
        delete(TOPIC);
    }

    private void delete(String name) throws IOException {
        var request = new DeleteTopicsRequestData().setTopicNames(List.of(name)).setTimeoutMs(9000);
        say("delete", name, ((DeleteTopicsResponseData) server.call(3, request)).responses().find(name).errorCode());
    }
}
