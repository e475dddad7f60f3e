import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Transactions in a broker's files, as the broker and then the endpoint serve them.
 * Usage: TransactionScript PORT create|write|read
 */
public final class TransactionScript extends Subject {
    /** Partition 0 ends with two transactions open, 1 with none, 2 has no transactions, and 3 is empty. */
    private static final String NAME = "transactions";
    private static final int MIB = 1 << 20;
    private static long time = System.currentTimeMillis();

    private TransactionScript(Connection server) {
        super(server);
    }

    public static void main(String[] arguments) throws Exception {
        try (var server = new Connection(Integer.parseInt(arguments[0]))) {
            var script = new TransactionScript(server);
            switch (arguments[1]) {
                case "create" -> script.create();
                case "write" -> script.write();
                case "read" -> script.read();
                default -> throw new IllegalArgumentException(arguments[1]);
            }
        }
    }

    private void create() throws Exception {
        try (var admin = Admin.create(settings())) {
            admin.createTopics(List.of(new NewTopic(NAME, 4, (short) 1))).all().get();
        }
        awaitLeaders();
    }

    private void write() throws Exception {
        awaitLeaders();
        var one = producer("one");
        var other = producer("other");
        var plain = producer(null);
        send(plain, "plain", 0, 1, 2);
        for (int round = 0; round < 3; round++) {
            // The two overlap, and each both commits and aborts.
            one.beginTransaction();
            other.beginTransaction();
            for (int batch = 0; batch < 2; batch++) {
                send(one, round == 1 ? "aborted" : "committed", 0, 1);
                send(other, round == 1 ? "committed" : "aborted", 0, 1);
            }
            (round == 1 ? one : other).abortTransaction();
            send(plain, "plain", 0, 1, 2);
            (round == 1 ? other : one).commitTransaction();
        }
        // The markers are written after a transaction's end has been acknowledged.
        var offsets = new ListOffsetsScript(server);
        for (int partition : List.of(0, 1)) {
            await(() -> offsets.find(8, 1, NAME, partition, -1).offset() == 22);
        }
        for (var producer : List.of(one, other)) {
            producer.beginTransaction();
            send(producer, "open", 0);
        }
        send(plain, "held back", 0);
        // Closing a producer would abort its transaction.
        Runtime.getRuntime().halt(0);
    }

    private Map<String, Object> settings() {
        return new HashMap<>(Map.of("bootstrap.servers", "127.0.0.1:" + server.port));
    }

    private KafkaProducer<String, String> producer(String transactionalId) {
        var settings = settings();
        if (transactionalId != null) settings.putAll(Map.of("transactional.id", transactionalId, "transaction.timeout.ms", 900_000));
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        if (transactionalId != null) producer.initTransactions();
        return producer;
    }

    /** The records are ahead of the clock, so that the latest is one of them and not a marker. */
    private static void send(KafkaProducer<String, String> producer, String value, int... partitions) throws Exception {
        for (int partition : partitions) {
            producer.send(new ProducerRecord<>(NAME, partition, 1_800_000 + time++, "", value)).get();
        }
    }

    private void awaitLeaders() throws Exception {
        for (int partition : List.of(0, 1, 2, 3)) {
            await(() -> new ListOffsetsScript(server).find(8, 0, NAME, partition, -1).errorCode() == 0);
        }
    }

    private void read() throws Exception {
        awaitLeaders();
        var id = idOf(NAME);
        say("id", id);
        var offsets = new ListOffsetsScript(server);
        for (int isolation : List.of(1, 0)) {
            for (int partition = 0; partition < 4; partition++) {
                long greatest = offsets.find(8, 0, NAME, partition, -3).timestamp();
                for (long target : new long[] {-1, -2, -3, 0, Math.max(greatest - 2, 0), Math.max(greatest - 3, 0)}) {
                    var it = offsets.find(8, isolation, NAME, partition, target);
                    say("list", isolation, partition, target, it.errorCode(), it.offset(), it.timestamp());
                }
            }
            int count = 0;
            for (long offset = 0; offset <= 26; offset++) {
                for (int limit : List.of(1, 200, MIB)) {
                    for (int partition = 0; partition < 4; partition++) {
                        var request = new FetchRequestData().setIsolationLevel((byte) isolation)
                            .setTopics(List.of(FetchScript.topic(NAME, id, offset, limit, partition)));
                        var response = (FetchResponseData) server.call(4 + count++ % 13 % 12, request);
                        FetchScript.sayPartitions(List.of("fetch", isolation, offset, limit), trimmed(response));
                    }
                }
            }
            // Records that are held back do not end a wait.
            var request = new FetchRequestData().setIsolationLevel((byte) isolation).setMinBytes(1).setMaxWaitMs(isolation == 1 ? 500 : 20_000)
                .setTopics(List.of(FetchScript.topic(NAME, id, 22, MIB, 0)));
            long start = System.nanoTime();
            FetchScript.sayPartitions("wait", (FetchResponseData) server.call(15, request));
            say("waited", (System.nanoTime() - start) / 1_000_000 >= request.maxWaitMs() - 2);
        }
    }

    /**
     * Drops what a client ignores: the part of a batch at the limit, and the transactions that begin
     * after the last whole batch. A broker lists those because its index is coarse.
     */
    private static FetchResponseData trimmed(FetchResponseData response) {
        var partition = response.responses().get(0).partitions().get(0);
        var records = (MemoryRecords) partition.records();
        long end = records.lastBatch().map(it -> it.nextOffset()).orElse(0L);
        if (partition.abortedTransactions() != null) partition.abortedTransactions().removeIf(it -> it.firstOffset() >= end);
        partition.setRecords(MemoryRecords.readableRecords(records.buffer().limit(records.validBytes())));
        return response;
    }
}
