import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Writes to and reads from a broker with Kafka's own client.
 * Usage: LogPeer ADDRESS fill | churn | changelogs | dump TOPIC[:committed]...
 */
public final class LogPeer {
    private static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    private static String address;

    /** What one producer sends in one turn of a round of transactions. */
    private interface Turn {
        void send(KafkaProducer<byte[], byte[]> producer, int round, int turn);
    }

    private LogPeer() {}

    public static void main(String[] arguments) throws Exception {
        address = arguments[0];
        switch (arguments[1]) {
            case "fill" -> fill();
            case "churn" -> churn();
            case "changelogs" -> changelogs();
            default -> Arrays.stream(arguments).skip(2).forEach(LogPeer::dump);
        }
    }

    private static NewTopic topic(String name, String... settings) {
        var configs = new HashMap<>(Map.of("segment.bytes", "1048576"));
        for (int at = 0; at < settings.length; at += 2) configs.put(settings[at], settings[at + 1]);
        return new NewTopic(name, 1, (short) 1).configs(configs);
    }

    private static KafkaProducer<byte[], byte[]> producer(String setting, String value) {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, setting, value);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static ProducerRecord<byte[], byte[]> text(String topic, String key, String value) {
        return new ProducerRecord<>(topic, key.getBytes(UTF_8), value == null ? null : value.getBytes(UTF_8));
    }

    /** Null, empty, or up to `size` bytes that compress by about half. */
    private static byte[] field(Random random, int size) {
        int kind = random.nextInt(10);
        byte[] bytes = new byte[kind == 1 ? 0 : random.nextInt(size)];
        for (int at = 0; at < bytes.length; at++) bytes[at] = (byte) random.nextInt(16);
        return kind == 0 ? null : bytes;
    }

    private static void fill() throws Exception {
        var topics = new ArrayList<NewTopic>();
        for (String codec : CODECS) topics.addAll(List.of(topic(codec), topic("ours-" + codec)));
        topics.addAll(List.of(topic("transactions"), topic("lines.0"), topic("ticks.0")));
        topics.add(topic("trimmed", "message.timestamp.type", "LogAppendTime"));
        topics.add(topic("compacted", "cleanup.policy", "compact", "segment.ms", "100",
                "min.cleanable.dirty.ratio", "0.01", "file.delete.delay.ms", "0"));
        topics.add(topic("expiring", "segment.ms", "50", "retention.ms", "300", "file.delete.delay.ms", "0"));
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            admin.createTopics(topics).all().get();
            for (String codec : CODECS) fillWith(codec, codec);
            fillWith("trimmed", "lz4");
            var trim = Map.of(new TopicPartition("trimmed", 0), RecordsToDelete.beforeOffset(1234));
            admin.deleteRecords(trim).all().get();
        }
        transact((producer, round, turn) -> producer.send(text("transactions", "round " + round, "turn " + turn)));
    }

    private static void fillWith(String topic, String codec) {
        var random = new Random(1);
        long start = System.currentTimeMillis() - 100_000;
        try (var producer = producer("compression.type", codec)) {
            for (int number = 0; number < 4000; number++) {
                byte[] value = field(random, number % 1000 == 999 ? 300_000 : 1500);
                long time = start + number + random.nextInt(300);
                var record = new ProducerRecord<>(topic, 0, time, field(random, 20), value);
                for (int left = random.nextInt(3); left > 0; left--) record.headers().add("ключ", field(random, 9));
                producer.send(record);
                if (number % 500 < 40) producer.flush();
            }
        }
    }

    /** Two producers take turns in twelve rounds of transactions, and abort some of them. */
    private static void transact(Turn work) {
        try (var one = producer("transactional.id", "one"); var two = producer("transactional.id", "two")) {
            var both = List.of(one, two);
            both.forEach(KafkaProducer::initTransactions);
            for (int round = 0; round < 12; round++) {
                both.forEach(KafkaProducer::beginTransaction);
                for (int turn = 0; turn < 4; turn++) {
                    work.send(both.get(turn % 2), round, turn);
                    both.get(turn % 2).flush();
                }
                if (round % 3 == 1) two.abortTransaction(); else two.commitTransaction();
                if (round % 2 == 1) one.abortTransaction(); else one.commitTransaction();
            }
        }
    }

    /** Every fourth record has a key of its own, and so outlives compaction. */
    private static void churn() throws Exception {
        try (var producer = producer("compression.type", "zstd")) {
            for (int number = 0; number < 8000; number++) {
                String key = number % 4 == 0 ? "kept " + number : "busy " + number % 7;
                producer.send(text("compacted", key, number % 4 == 1 ? null : "value " + number));
                producer.send(text("expiring", key, "value " + number));
                if (number % 10 == 0) Thread.sleep(10);
            }
        }
    }

    /** Topics in which 2,000 keys change again and again, and which the broker does not compact. */
    private static void changelogs() throws Exception {
        var topics = new ArrayList<>(List.of(topic("changes-transacted"), topic("results")));
        CODECS.forEach(codec -> topics.add(topic("changes-" + codec)));
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            admin.createTopics(topics).all().get();
        }
        var random = new Random(2);
        for (String codec : CODECS) {
            try (var producer = producer("compression.type", codec)) {
                for (int number = 0; number < 10_000; number++) producer.send(change("changes-" + codec, random));
            }
        }
        transact((producer, round, turn) -> {
            for (int left = 300; left > 0; left--) producer.send(change("changes-transacted", random));
        });
    }

    private static ProducerRecord<byte[], byte[]> change(String topic, Random random) {
        var record = new ProducerRecord<>(topic, ("key " + random.nextInt(2000)).getBytes(UTF_8), field(random, 600));
        if (random.nextInt(5) == 0) record.headers().add("h", field(random, 9));
        return record;
    }

    private static String json(byte[] bytes) {
        return bytes == null ? "null" : '"' + Base64.getEncoder().encodeToString(bytes) + '"';
    }

    /** Prints one line: a list of objects like those of `penstock log read --format json`. */
    private static void dump(String request) {
        var partition = new TopicPartition(request.split(":")[0], 0);
        String isolation = request.endsWith(":committed") ? "read_committed" : "read_uncommitted";
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address, "isolation.level", isolation, "fetch.max.wait.ms", "10");
        var objects = new ArrayList<String>();
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seekToBeginning(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var headers = Arrays.stream(record.headers().toArray())
                            .map(it -> "{\"key\":\"" + it.key() + "\",\"value\":" + json(it.value()) + "}");
                    objects.add("{\"offset\":" + record.offset() + ",\"timestamp\":" + record.timestamp()
                            + ",\"key\":" + json(record.key()) + ",\"value\":" + json(record.value())
                            + ",\"headers\":" + headers.toList() + "}");
                }
            }
        }
        System.out.println(objects);
    }
}
