import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.function.Consumer;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.message.ProduceResponseData;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.record.SimpleRecord;
import org.apache.kafka.common.utils.Crc32C;
import org.apache.kafka.common.utils.Utils;

/** Sound batches, which the other scripts read, and unsound ones. */
final class ProduceScript extends Subject {
    ProduceScript(Connection server) {
        super(server);
    }

    void play() throws IOException {
        batches();
        framings();
        idempotence();
    }

    private void batches() throws IOException {
        var codecs = List.of("none", "gzip", "snappy", "lz4", "zstd");
        for (int number = 0; number < 30; number++) {
            var codec = Compression.of(codecs.get(number % 5)).build();
            var batch = MemoryRecords.withRecords(codec, records(1000 * (number + 1), 1 + number % 4, 20 * number));
            send("sound", number % 5 == 4 ? 7 : 3 + number % 6, number % 2 == 0 ? 1 : -1, number % 2, batch);
        }
        send("no maximum time", 8, 1, 0, changed(true, it -> it.putLong(35, -1)));
        send("unknown partition", 8, 1, 9, plain());
        send("wrong acks", 8, 2, 0, plain());
        send("wrong CRC", 8, 1, 0, changed(false, it -> it.put(70, (byte) 99)));
        send("base offset", 8, 1, 0, changed(false, it -> it.putLong(0, 5)));
        send("count too high", 8, 1, 0, changed(true, it -> it.putInt(57, 4)));
        send("count too low", 8, 1, 0, changed(true, it -> it.putInt(57, 2)));
        send("missing record", 8, 1, 0, changed(true, it -> it.putInt(23, 3).putInt(57, 4)));
        send("control", 8, 1, 0, changed(true, it -> it.putShort(21, (short) 0x20)));
        send("append time", 8, 1, 4, changed(true, it -> it.putShort(21, (short) 0x08)));
        new FetchScript(server).fetch(11, 1, 0, 1 << 20, 1 << 20, 0, 4);
        send("no sequence", 8, 1, 0, changed(true, it -> it.putLong(43, 7).putShort(51, (short) 0)));
        send("cut", 8, 1, 0, MemoryRecords.readableRecords(plain().buffer().limit(70)));
        send("empty", 8, 1, 0, MemoryRecords.EMPTY);
        var two = ByteBuffer.allocate(2 * plain().sizeInBytes()).put(plain().buffer()).put(plain().buffer());
        send("two batches", 8, 1, 0, MemoryRecords.readableRecords(two.flip()));
        send("magic 1", 8, 1, 0, MemoryRecords.withRecords((byte) 1, Compression.NONE, records(1, 3, 50)));
        send("early zstd", 6, 1, 0, MemoryRecords.withRecords(Compression.zstd().build(), records(1, 3, 50)));
        send("future", 8, 1, 0, MemoryRecords.withRecords(Compression.NONE, records(1L << 50, 1, 5)));
        for (int size : List.of(1_048_514, 1_048_515)) {
            var batch = MemoryRecords.withRecords(Compression.NONE, records(1, 1, size));
            send(batch.sizeInBytes() + " bytes", 8, 1, 3, batch);
        }
    }

    /** A broker has no code of its own for these, so only whether they are refused is compared. */
    private void framings() throws IOException {
        // The flags of a frame with linked blocks, the size of a block, and their checksum.
        byte[] linked = {0x40, 0x40, (byte) 0xc0};
        sendFramed("linked blocks", Compression.lz4().build(), it -> it.put(65, linked));
        sendFramed("no end mark", Compression.lz4().build(), it -> it.limit(it.limit() - 4));
        sendFramed("half an end mark", Compression.lz4().build(), it -> it.limit(it.limit() - 2));
        sendFramed("whole frame", Compression.lz4().build(), it -> {});
        sendFramed("xerial version 0", Compression.snappy().build(), it -> it.putInt(69, 0));
        sendFramed("xerial version reversed", Compression.snappy().build(), it -> it.putInt(69, 1 << 24));
        sendFramed("no gzip trailer", Compression.gzip().build(), it -> it.limit(it.limit() - 8));
        sendFramed("no last zstd block", Compression.zstd().build(), it -> it.limit(it.limit() - 3));
    }

    private void sendFramed(String name, Compression codec, Consumer<ByteBuffer> change) throws IOException {
        var bytes = MemoryRecords.withRecords(codec, records(40_000, 3, 50)).buffer();
        change.accept(bytes);
        bytes.putInt(8, bytes.limit() - 12).putInt(17, (int) Crc32C.compute(bytes, 21, bytes.limit() - 21));
        say("framing", name, store(8, 1, 4, MemoryRecords.readableRecords(bytes)).errorCode() == 0);
    }

    private void idempotence() throws IOException {
        int last = Integer.MAX_VALUE;
        // An id, an epoch, a sequence number and a count.
        int[][] batches = {
            {7, 0, 0, 2}, {7, 0, 0, 2}, {7, 0, 0, 1}, {7, 0, 3, 1}, {7, 0, 2, 1}, {7, 0, 3, 1}, {7, 0, 4, 1}, {7, 0, 5, 1},
            {7, 0, 0, 2}, {7, 0, 6, 1}, {7, 0, 0, 2}, {7, 1, 7, 1}, {7, 1, 0, 1}, {7, 0, 7, 1}, {7, 1, 0, 1},
            {8, 3, 40, 1}, {9, 0, last - 1, 3}, {9, 0, 0, 1}, {9, 0, 1, 1}, {9, 0, last - 1, 3},
        };
        for (int[] it : batches) {
            var batch = MemoryRecords.withIdempotentRecords(Compression.NONE, it[0], (short) it[1], it[2], records(1, it[3], 5));
            send(Arrays.toString(it), 8, -1, 2, batch);
        }
    }

    private static SimpleRecord[] records(long time, int count, int size) {
        var records = new SimpleRecord[count];
        Arrays.setAll(records, at -> new SimpleRecord(time + 10 * at, Utils.utf8("k" + at), Utils.utf8("v".repeat(size))));
        return records;
    }

    private static MemoryRecords plain() {
        return MemoryRecords.withRecords(Compression.NONE, records(40_000, 3, 50));
    }

    private static MemoryRecords changed(boolean mendsCrc, Consumer<ByteBuffer> change) {
        var bytes = plain().buffer();
        change.accept(bytes);
        if (mendsCrc) bytes.putInt(17, (int) Crc32C.compute(bytes, 21, bytes.limit() - 21));
        return MemoryRecords.readableRecords(bytes);
    }

    private void send(String name, int version, int acks, int partition, MemoryRecords batch) throws IOException {
        var it = store(version, acks, partition, batch);
        say("produce", name, it.errorCode(), it.baseOffset());
    }

    private ProduceResponseData.PartitionProduceResponse store(int version, int acks, int partition, MemoryRecords batch) throws IOException {
        var data = new ProduceRequestData.PartitionProduceData().setIndex(partition).setRecords(batch);
        var request = new ProduceRequestData().setAcks((short) acks).setTimeoutMs(9000);
        request.topicData().add(new ProduceRequestData.TopicProduceData().setName(TOPIC).setPartitionData(List.of(data)));
        return ((ProduceResponseData) server.call(version, request)).responses().iterator().next().partitionResponses().get(0);
    }
}
