import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Kafka's own clients, with default settings unless they are given.
 * Usage: ClientPeer ADDRESS COMMAND TOPIC[,TOPIC]... COUNT [SETTING=VALUE]...
 */
public final class ClientPeer {
    private static final Map<String, Object> SETTINGS = new HashMap<>();

    private ClientPeer() {}

    public static void main(String[] arguments) throws Exception {
        SETTINGS.put("bootstrap.servers", arguments[0]);
        for (String setting : List.of(arguments).subList(4, arguments.length)) {
            SETTINGS.put(setting.split("=", 2)[0], setting.split("=", 2)[1]);
        }
        int count = Integer.parseInt(arguments[3]);
        for (String topic : arguments[2].split(",")) {
            switch (arguments[1]) {
                case "produce" -> produce(topic, count);
                case "stream" -> stream(topic, count);
                case "read" -> read(topic, 0, count);
                case "seek" -> read(topic, 1, count);
                case "subscribe" -> subscribe(topic);
                case "transact" -> transact();
                default -> throw new IllegalArgumentException(arguments[1]);
            }
        }
    }

    private static KafkaProducer<String, String> producer() {
        return new KafkaProducer<>(SETTINGS, new StringSerializer(), new StringSerializer());
    }

    private static KafkaConsumer<String, String> consumer() {
        return new KafkaConsumer<>(SETTINGS, new StringDeserializer(), new StringDeserializer());
    }

    private static void print(ConsumerRecord<String, String> record) {
        var headers = new ArrayList<String>();
        record.headers().forEach(it -> headers.add(it.key() + "=" + new String(it.value(), UTF_8)));
        System.out.printf("%d %d %s %s %s%n",
            record.partition(), record.offset(), record.key(), record.value(), String.join(",", headers));
    }

    /** The codec is what follows the last dot of the topic's name. */
    private static void produce(String topic, int count) throws Exception {
        SETTINGS.put("compression.type", topic.substring(topic.lastIndexOf('.') + 1));
        try (var producer = producer()) {
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (int number = 0; number < count; number++) {
                var record = new ProducerRecord<>(topic, "k" + number, (number + "-").repeat(100));
                record.headers().add("h", "1".getBytes(UTF_8)).add("h", "2".getBytes(UTF_8));
                sent.add(producer.send(record));
            }
            for (var future : sent) future.get();
        }
    }

    /** Sends numbers at a steady pace, so that the server can be killed among them. */
    private static void stream(String topic, int count) throws Exception {
        try (var producer = producer()) {
            var sent = new ArrayList<Future<RecordMetadata>>();
            for (int number = 0; number < count; number++) {
                sent.add(producer.send(new ProducerRecord<>(topic, "k" + number, "" + number)));
                if (number % 10 == 0) Thread.sleep(1);
            }
            for (var future : sent) future.get();
        }
    }

    private static void read(String topic, int from, int end) {
        try (var consumer = consumer()) {
            var partition = new TopicPartition(topic, 0);
            if (SETTINGS.containsKey("group.id")) consumer.commitAsync();
            consumer.assign(List.of(partition));
            consumer.seek(partition, from);
            while (consumer.position(partition) < end) consumer.poll(Duration.ofMillis(100)).forEach(ClientPeer::print);
        }
    }

    /** Runs until its input ends. It says what it is assigned, and commits what it has printed. */
    private static void subscribe(String topic) throws Exception {
        var parent = new Thread(() -> new java.util.Scanner(System.in).hasNext());
        parent.setDaemon(true);
        parent.start();
        try (var consumer = consumer()) {
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    System.out.println("assigned " + partitions.stream().map(TopicPartition::partition).toList());
                }
            });
            while (parent.isAlive()) {
                var records = consumer.poll(Duration.ofMillis(100));
                records.forEach(ClientPeer::print);
                if (records.isEmpty()) continue;
                try {
                    consumer.commitSync();
                    System.out.println("committed");
                } catch (KafkaException refused) {
                    System.out.println("refused");
                }
            }
        }
    }

    private static void transact() {
        try (var producer = producer()) {
            producer.initTransactions();
        } catch (KafkaException refused) {
            System.out.println(refused);
        }
    }
}
