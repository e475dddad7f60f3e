import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Follows the committed results of the word count, and fails unless each word's counts are 1, 2, 3 and
 * so on. It prints "following" after its first fetch. Once it has read TOTAL results and has come to
 * the end, it prints each word with its last count.
 * Usage: Follower ADDRESS TOPIC PARTITIONS TOTAL
 */
public final class Follower {
    private Follower() {}

    public static void main(String[] arguments) {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0],
                "isolation.level", "read_committed", "auto.offset.reset", "none");
        var partitions = IntStream.range(0, Integer.parseInt(arguments[2]))
                .mapToObj(index -> new TopicPartition(arguments[1], index)).toList();
        long total = Long.parseLong(arguments[3]);
        var counts = new HashMap<String, Long>();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(partitions);
            partitions.forEach(partition -> consumer.seek(partition, 0));
            long read = 0;
            for (boolean isFirst = true; read < total || !isAtEnd(consumer); isFirst = false) {
                for (var result : consumer.poll(Duration.ofMillis(100))) {
                    long next = counts.merge(result.key(), 1L, Long::sum);
                    if (Long.parseLong(result.value()) != next) {
                        throw new IllegalStateException("count " + next + " is next, and not " + result);
                    }
                    read++;
                }
                if (isFirst) System.out.println("following");
            }
        }
        counts.forEach((word, count) -> System.out.println(word + " " + count));
    }

    private static boolean isAtEnd(KafkaConsumer<?, ?> consumer) {
        var ends = consumer.endOffsets(consumer.assignment());
        return ends.entrySet().stream().allMatch(end -> consumer.position(end.getKey()) >= end.getValue());
    }
}
