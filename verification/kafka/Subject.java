import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.MetadataRequestData;
import org.apache.kafka.common.message.MetadataResponseData;

/** One subject of the script. Each has the topic {@link #TOPIC}, with five partitions. */
abstract class Subject {
    static final String TOPIC = "script";
    static final Uuid UNKNOWN_ID = new Uuid(7, 7);

    final Connection server;

    Subject(Connection server) {
        this.server = server;
    }

    static void say(Object... words) {
        Connection.say(words);
    }

    final Uuid idOf(String topic) throws IOException {
        var request = new MetadataRequestData().setAllowAutoTopicCreation(false)
            .setTopics(List.of(new MetadataRequestData.MetadataRequestTopic().setName(topic)));
        return ((MetadataResponseData) server.call(12, request)).topics().find(topic).topicId();
    }

    /** Waits for a state that another connection, or a broker's own thread, is bringing about. */
    static void await(Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + 60_000_000_000L;
        while (!condition.call()) {
            if (System.nanoTime() > deadline) throw new IllegalStateException("it never came");
            Thread.sleep(20);
        }
    }
}
