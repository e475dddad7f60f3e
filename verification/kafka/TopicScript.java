import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.stream.Stream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.message.AlterConfigsRequestData;
import org.apache.kafka.common.message.AlterConfigsResponseData;
import org.apache.kafka.common.message.CreatePartitionsRequestData;
import org.apache.kafka.common.message.CreatePartitionsRequestData.CreatePartitionsAssignment;
import org.apache.kafka.common.message.CreatePartitionsRequestData.CreatePartitionsTopic;
import org.apache.kafka.common.message.CreatePartitionsResponseData;
import org.apache.kafka.common.message.CreateTopicsRequestData;
import org.apache.kafka.common.message.CreateTopicsRequestData.CreatableTopic;
import org.apache.kafka.common.message.CreateTopicsResponseData;
import org.apache.kafka.common.message.CreateTopicsResponseData.CreatableTopicResult;
import org.apache.kafka.common.message.DeleteRecordsRequestData;
import org.apache.kafka.common.message.DeleteRecordsResponseData;
import org.apache.kafka.common.message.DeleteTopicsRequestData;
import org.apache.kafka.common.message.DeleteTopicsRequestData.DeleteTopicState;
import org.apache.kafka.common.message.DeleteTopicsResponseData;
import org.apache.kafka.common.message.DescribeConfigsRequestData;
import org.apache.kafka.common.message.DescribeConfigsResponseData;
import org.apache.kafka.common.message.DescribeConfigsResponseData.DescribeConfigsResult;
import org.apache.kafka.common.message.DescribeLogDirsRequestData;
import org.apache.kafka.common.message.DescribeLogDirsResponseData;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.message.IncrementalAlterConfigsRequestData;
import org.apache.kafka.common.message.IncrementalAlterConfigsResponseData;
import org.apache.kafka.common.message.InitProducerIdRequestData;
import org.apache.kafka.common.message.InitProducerIdResponseData;
import org.apache.kafka.common.message.MetadataRequestData;
import org.apache.kafka.common.message.MetadataResponseData;
import org.apache.kafka.common.message.ProduceRequestData;
import org.apache.kafka.common.message.ProduceResponseData;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.record.SimpleRecord;
import org.apache.kafka.common.utils.Utils;

/**
 * Makes, changes, fills and deletes topics, and prints what any broker must answer alike.
 * Usage: TopicScript PORT
 */
public final class TopicScript {
    private static final byte TOPIC = 2;
    private static final byte BROKER = 4;
    private static final byte OWN_SETTING = 1;
    private static final List<String> OPERATIONS = List.of("set", "delete", "append", "subtract", "unknown");
    /** A broker's source or synonyms for these tell of features that Penstock does not have. */
    private static final Set<String> ONLY_VALUE = Set.of("min.insync.replicas", "segment.ms", "segment.jitter.ms", "flush.ms");
    private static Connection server;
    private static int fences;

    private TopicScript() {}

    public static void main(String[] arguments) throws Exception {
        try (var connection = new Connection(Integer.parseInt(arguments[0]))) {
            server = connection;
            create(7, false, topic("fence", 1));
            createTopics();
            settingValues();
            describeConfigs();
            alterConfigs();
            incrementalAlterConfigs();
            produce();
            producerIds();
            createPartitions();
            deleteRecords();
            describeLogDirs();
            deleteTopics();
        }
    }

    private static void createTopics() throws Exception {
        for (int version = 2; version <= 7; version++) {
            var made = topic("made" + version, 2, "cleanup.policy=compact", "retention.ms= 5000");
            sayCreated(version, true, made);
            sayCreated(version, false, made);
            sayCreated(version, false, made);
            sayCreated(version, false, topic("twice", 1), topic("twice", 2), topic("once" + version, 1));
            sayCreated(version, false, topic("unknown", 1, "no.such.setting=1"), topic("none", 0));
        }
        sayCreated(7, false);
        sayCreated(7, true, topic("made7", 1));
        sayCreated(7, false, topic("made7", 0, "retention.ms=soon"));
        sayCreated(7, false, topic("a/b", 0, "retention.ms=soon"));
        sayCreated(7, false, topic("both.wrong", 0, "retention.ms=soon"));
        sayCreated(7, false, topic("null", 1, "retention.ms"));
        sayCreated(7, false, topic("repeated", 1, "retention.ms=1", "retention.ms=2"));
        sayCreated(7, false, topic("defaults", -1).setReplicationFactor((short) -1));
        sayCreated(7, false, topic("negative", -2), topic("no.replica", 1).setReplicationFactor((short) 0));
        sayCreated(7, false, placed("placed", 1, 0, 1), placed("shuffled", 1, 1, 0), placed("gap", 1, 0, 2),
            placed("same", 1, 0, 0), placed("elsewhere", 2, 0), placed("counted", 1, 0).setNumPartitions(1));
    }

    private static void settingValues() throws Exception {
        String[] cases = {
            "cleanup.policy=delete|compact|compact,delete|delete, compact|Compact|compact,|none|",
            "retention.ms=-1|-2|0|+7| 7 |7.0|9223372036854775807|9223372036854775808||0x10",
            "retention.bytes=-1|-2|0|1000000000000|1k",
            "segment.bytes=1048575|1048576|2147483647|2147483648|-1",
            "segment.ms=0|1|9223372036854775807",
            "index.interval.bytes=-1|0|100",
            "max.message.bytes=-1|0|20000000",
            "message.timestamp.type=CreateTime|LogAppendTime|logappendtime|",
            "message.timestamp.after.max.ms=-1|0|9223372036854775807",
            "message.timestamp.before.max.ms=-1|0|1000",
            "delete.retention.ms=-1|0|100",
            "min.compaction.lag.ms=-1|0|9223372036854775807",
            "max.compaction.lag.ms=0|1|100",
            "min.cleanable.dirty.ratio=-0.1|0|.01|0.001|1e-4|0.00025|1|1.1|half|Infinity",
            "min.insync.replicas=0|1|01",
            "compression.type=producer|rot13",
            "unclean.leader.election.enable=true|FALSE|no",
            "preallocate=false|0",
            "remote.storage.enable=false",
            "segment.jitter.ms=0|-1",
            "segment.index.bytes=10485760",
            "file.delete.delay.ms=0",
            "flush.ms=9223372036854775807",
            "flush.messages=9223372036854775807|0",
            "local.retention.ms=-2",
            "leader.replication.throttled.replicas=",
            "message.format.version=3.0",
            "log.retention.ms=1",
            "=1",
        };
        for (String line : cases) {
            String name = line.substring(0, line.indexOf('='));
            for (String value : line.substring(name.length() + 1).split("\\|", -1)) {
                var it = create(7, true, topic("tried", 1, name + "=" + value)).get(0);
                Connection.say("value", name, value, code(it.errorCode()), ownSettings(it));
            }
        }
        for (String lag : List.of("9", "10", "11")) {
            sayCreated(7, true, topic("lags", 1, "max.compaction.lag.ms=10", "min.compaction.lag.ms=" + lag));
        }
    }

    private static void describeConfigs() throws Exception {
        settle();
        for (int version = 1; version <= 4; version++) {
            for (boolean synonyms : List.of(false, true)) {
                sayDescribed(version, synonyms, TOPIC, "made7", null);
                sayDescribed(version, synonyms, TOPIC, "made7", List.of("retention.ms", "no.such.setting", "retention.ms"));
            }
            for (String name : List.of("absent", "a/b", "")) sayDescribed(version, true, TOPIC, name, null);
            var keys = List.of("log.cleanup.policy", "log.retention.ms", "log.segment.bytes", "message.max.bytes",
                "log.message.timestamp.type", "num.partitions", "auto.create.topics.enable", "default.replication.factor");
            for (String name : List.of("1", "2", "one", "")) sayDescribed(version, true, BROKER, name, keys);
        }
        sayDescribed(4, false, TOPIC, "once7", List.of());
    }

    private static void alterConfigs() throws Exception {
        create(7, false, topic("altered", 1, "retention.ms=1000000"));
        for (int version = 0; version <= 2; version++) {
            alter(version, false, List.of("altered"), "segment.ms=" + (version + 1), "cleanup.policy=compact");
            alter(version, true, List.of("altered"), "segment.ms=99");
            alter(version, false, List.of("altered", "absent"), "retention.bytes=" + version, "no.such.setting=1");
            alter(version, false, List.of("absent", "a/b", ""), "segment.ms=99");
            sayOwnSettings("altered");
        }
        alter(2, false, List.of("altered"), "segment.ms=98", "segment.ms=99");
        alter(2, false, List.of("altered"), "segment.ms");
        alter(2, false, List.of("altered"), "segment.ms=0");
        alter(2, false, List.of());
        sayOwnSettings("altered");
        alter(2, false, List.of("altered"));
        sayOwnSettings("altered");
    }

    private static void incrementalAlterConfigs() throws Exception {
        String[] steps = {
            "set retention.ms=5;set segment.ms=6",
            "delete retention.ms",
            "delete retention.bytes=ignored;delete no.such.setting",
            "append cleanup.policy=compact",
            "append cleanup.policy=compact,delete",
            "subtract cleanup.policy=delete",
            "subtract cleanup.policy=absent",
            "subtract cleanup.policy=compact",
            "append cleanup.policy=wrong",
            "delete cleanup.policy",
            "subtract cleanup.policy=compact",
            "append retention.ms=1",
            "subtract no.such.setting=1",
            "set retention.ms=7;set segment.ms=0",
            "set retention.ms=7;set no.such.setting=1",
            "set retention.ms=7;delete retention.ms",
            "set retention.ms",
            "append cleanup.policy",
            "set max.compaction.lag.ms=10",
            "set min.compaction.lag.ms=11",
            "set min.compaction.lag.ms=11;delete max.compaction.lag.ms",
        };
        int version = 0;
        for (String step : steps) {
            Connection.say("increment", step, increment(version++ % 2, false, List.of("altered"), step.split(";")));
            sayOwnSettings("altered");
        }
        Connection.say("tried", increment(1, true, List.of("altered"), "set segment.ms=99"));
        Connection.say("tried", increment(1, true, List.of("altered"), "set segment.ms=0"));
        Connection.say("twice", increment(1, false, List.of("altered", "altered"), "set segment.ms=99"));
        Connection.say("absent", increment(0, false, List.of("absent", "a/b", ""), "set segment.ms=99"));
        Connection.say("nothing", increment(1, false, List.of("altered")));
        // A broker has no code of its own for this.
        Connection.say("operation", increment(1, false, List.of("altered"), "unknown segment.ms=99").contains("altered NONE"));
        sayOwnSettings("altered");
    }

    private static void produce() throws Exception {
        create(7, false, topic("plain", 2), topic("keyed", 1, "cleanup.policy=compact,delete"),
            topic("small", 1, "max.message.bytes=200"), topic("stamped", 1, "message.timestamp.type=LogAppendTime"),
            topic("large", 1, "max.message.bytes=3000000", "segment.bytes=2000000"),
            topic("timely", 1, "message.timestamp.before.max.ms=600000", "message.timestamp.after.max.ms=600000", "cleanup.policy=compact"));
        settle();
        long now = System.currentTimeMillis();
        for (int version = 3; version <= 9; version++) {
            for (var codec : List.of(Compression.NONE, Compression.gzip().build())) {
                var mixed = MemoryRecords.withRecords(codec, record(1, "k", 1), record(2, null, 1), record(3, "", 1), record(4, null, 1));
                for (String topic : List.of("plain", "keyed", "absent")) send(version, topic, mixed);
                send(version, "keyed", MemoryRecords.withRecords(codec, new SimpleRecord(1, Utils.utf8("gone"), null)));
                send(version, "stamped", MemoryRecords.withRecords(codec, record(1L << 50, "k", 1)));
                send(version, "plain", MemoryRecords.withRecords(codec, record(1, "k", 1), record(1L << 50, "k", 1)));
            }
        }
        for (int size : List.of(129, 130, 131)) send(9, "small", batch(record(1, "k", size)));
        for (int size : List.of(1_500_000, 2_500_000, 3_500_000)) send(9, "large", batch(record(1, "k", size)));
        for (long time : List.of(now, now - 900_000, now + 900_000, -1L)) send(9, "timely", batch(record(now, "k", 1), record(time, "k", 1)));
        send(9, "timely", batch(record(now, null, 1), record(1, "k", 1)));
        send(9, "timely", batch(record(1, null, 1)));
        var idempotent = MemoryRecords.withIdempotentRecords(Compression.NONE, 7, (short) 0, 0, record(1, "k", 1));
        for (int attempt = 0; attempt < 2; attempt++) send(9, "keyed", idempotent);

        // Each of these logs is open by now.
        increment(1, false, List.of("small"), "delete max.message.bytes", "set cleanup.policy=compact");
        increment(1, false, List.of("keyed"), "set cleanup.policy=delete", "set message.timestamp.type=LogAppendTime");
        increment(1, false, List.of("stamped"), "delete message.timestamp.type");
        settle();
        for (String topic : List.of("small", "keyed", "stamped")) {
            send(9, topic, batch(record(1, "k", 500)));
            send(9, topic, batch(record(1, null, 1)));
        }
    }

    private static void producerIds() throws Exception {
        // A broker takes a moment to get its first block of ids.
        while (producerId(0, null, -1, -1).errorCode() != 0) Thread.sleep(50);
        for (int version = 0; version <= 4; version++) {
            var first = producerId(version, null, -1, -1);
            Connection.say("id", version, code(first.errorCode()), first.producerId() >= 0, first.producerEpoch());
            var empty = producerId(version, "", -1, -1);
            Connection.say("empty transactional id", code(empty.errorCode()), empty.producerId(), empty.producerEpoch());
            if (version < 3) continue;
            var next = producerId(version, null, first.producerId(), 0);
            Connection.say("next id", code(next.errorCode()), next.producerId() == first.producerId(), next.producerEpoch());
            for (var half : List.of(producerId(version, null, 5, -1), producerId(version, null, -1, 0))) {
                Connection.say("half an id", code(half.errorCode()), half.producerId(), half.producerEpoch());
            }
        }
    }

    private static void createPartitions() throws Exception {
        create(7, false, topic("grown", 1, "cleanup.policy=compact"));
        for (int version = 0; version <= 3; version++) {
            int count = 2 * version + 3;
            grow(version, true, growth("grown", count));
            grow(version, false, growth("grown", count), growth("absent", 2), growth("a/b", 2));
            for (int fewer : List.of(count, count - 1, 0, -1)) grow(version, false, growth("grown", fewer));
        }
        grow(3, false, growth("grown", 10), growth("grown", 11));
        grow(3, false, growth("grown", 10, List.of(2)));
        grow(3, false, growth("grown", 10, List.of(1, 1)));
        grow(3, false, growth("grown", 10, List.of()));
        grow(3, false, growth("grown", 11, List.of(1)));
        grow(3, false, growth("grown", 9, List.of(2)));
        grow(3, false, growth("grown", 10).setAssignments(List.of()));
        grow(3, false, growth("grown", 10, List.of(1)));
        grow(3, false);
        settle();
        var wanted = new MetadataRequestData.MetadataRequestTopic().setName("grown");
        var metadata = (MetadataResponseData) server.call(8, new MetadataRequestData().setTopics(List.of(wanted)));
        Connection.say("partitions", metadata.topics().find("grown").partitions().size());
        for (int partition : List.of(9, 10)) {
            send(9, "grown", partition, batch(record(1, "k", 1)));
            send(9, "grown", partition, batch(record(1, null, 1)));
        }
    }

    private static void deleteRecords() throws Exception {
        create(7, false, topic("trimmed", 3), topic("both", 1, "cleanup.policy=compact,delete"));
        settle();
        for (int version = 0; version <= 2; version++) {
            for (int sequence : List.of(0, 3, 6)) send(9, "trimmed", version, threeFromProducer(sequence));
            for (long offset : new long[] {0, 1, 4, 2, 10, -2, 6, -1, 9, 0}) {
                trim(version, "trimmed", version, offset);
                for (long from : new long[] {0, 3, 4, 9}) sayFetched("trimmed", version, from);
            }
            // The producer is remembered, though its records are gone.
            for (int sequence : List.of(6, 12, 9)) send(9, "trimmed", version, threeFromProducer(sequence));
            trim(version, "trimmed", 3, 0);
            trim(version, "trimmed", -1, 0);
            trim(version, "absent", 0, 0);
            trim(version, "grown", 9, 1);
        }
        for (long offset : new long[] {0, -1, -2, 99}) trim(2, "grown", 9, offset);
        for (long offset : new long[] {0, -1, 1}) trim(2, "both", 0, offset);
        send(9, "both", batch(record(1, "k", 1)));
        trim(2, "both", 0, 1);
        trim(2, "trimmed", 0, 11, 10);
        send(9, "trimmed", batch(record(1L << 50, "k", 1)));
        send(9, "trimmed", threeFromProducer(99));
    }

    private static void describeLogDirs() throws Exception {
        for (int version = 1; version <= 4; version++) {
            var request = new DescribeLogDirsRequestData();
            sayLogDirs(version, request);
            for (String name : List.of("plain", "absent", "large")) {
                request.topics().add(new DescribeLogDirsRequestData.DescribableLogDirTopic().setTopic(name).setPartitions(List.of(1, 0, 0, 7, -1)));
            }
            request.topics().add(new DescribeLogDirsRequestData.DescribableLogDirTopic().setTopic("small"));
            sayLogDirs(version, request);
            sayLogDirs(version, new DescribeLogDirsRequestData().setTopics(null));
        }
    }

    private static void deleteTopics() throws Exception {
        for (int version = 1; version <= 5; version++) {
            var names = List.of("made" + (version + 1), "absent", "a/b", "made7", "made7");
            delete(version, new DeleteTopicsRequestData().setTopicNames(names), Uuid.ZERO_UUID);
        }
        Uuid first = create(7, false, topic("reborn", 1, "retention.ms=5")).get(0).topicId();
        deleteBy(first, named("reborn").setTopicId(first));
        deleteBy(first, named(null));
        deleteBy(first, withId(new Uuid(5, 5)), named("absent"));
        deleteBy(first, withId(first), withId(first));
        deleteBy(first, named("reborn"), named("reborn"));
        deleteBy(first, named("reborn"), withId(first));
        deleteBy(first, withId(first));
        Uuid second = create(7, false, topic("reborn", 1)).get(0).topicId();
        Connection.say("same id", first.equals(second));
        sayOwnSettings("reborn");
        deleteBy(first, withId(first));
        deleteBy(second, named("reborn"));
        deleteBy(second);
    }

    /**
     * A broker answers a change before it acts on it. It acts on changes in order, so once it shows
     * two later ones, it has done all that an earlier one asks.
     */
    private static void settle() throws Exception {
        for (int round = 0; round < 2; round++) {
            String value = Integer.toString(++fences);
            increment(1, false, List.of("fence"), "set segment.ms=" + value);
            while (describe(4, false, TOPIC, "fence", List.of("segment.ms")).configs().stream().noneMatch(it -> it.value().equals(value))) {
                Thread.sleep(5);
            }
        }
    }

    private static Errors code(short code) {
        return Errors.forCode(code);
    }

    private static String nameOf(String setting) {
        return setting.split("=", 2)[0];
    }

    /** It is null if the setting has no equals sign. */
    private static String valueOf(String setting) {
        return setting.contains("=") ? setting.split("=", 2)[1] : null;
    }

    private static CreatableTopic topic(String name, int partitions, String... settings) {
        var topic = new CreatableTopic().setName(name).setNumPartitions(partitions).setReplicationFactor((short) 1);
        for (String it : settings) {
            topic.configs().add(new CreateTopicsRequestData.CreatableTopicConfig().setName(nameOf(it)).setValue(valueOf(it)));
        }
        return topic;
    }

    private static CreatableTopic placed(String name, int node, int... partitions) {
        var topic = topic(name, -1).setReplicationFactor((short) -1);
        for (int index : partitions) {
            topic.assignments().add(new CreateTopicsRequestData.CreatableReplicaAssignment().setPartitionIndex(index).setBrokerIds(List.of(node)));
        }
        return topic;
    }

    private static List<CreatableTopicResult> create(int version, boolean onlyTries, CreatableTopic... topics) throws IOException {
        var request = new CreateTopicsRequestData().setValidateOnly(onlyTries);
        for (var topic : topics) request.topics().add(topic.duplicate());
        var results = ((CreateTopicsResponseData) server.call(version, request)).topics();
        return results.stream().sorted(Comparator.comparing(CreatableTopicResult::name)).toList();
    }

    private static void sayCreated(int version, boolean onlyTries, CreatableTopic... topics) throws IOException {
        for (var it : create(version, onlyTries, topics)) {
            Connection.say("create", version, onlyTries, it.name(), code(it.errorCode()), it.errorMessage() == null, it.numPartitions(),
                it.replicationFactor(), it.topicId().equals(Uuid.ZERO_UUID), it.configs().size(), ownSettings(it));
        }
    }

    private static List<String> ownSettings(CreatableTopicResult topic) {
        return topic.configs().stream().filter(it -> it.configSource() == OWN_SETTING).map(it -> it.name() + "=" + plain(it.value())).toList();
    }

    /** A broker answers a creation with each value as it was spelled, and Penstock as it understood it. */
    private static String plain(String value) {
        try {
            return new BigDecimal(value.trim()).stripTrailingZeros().toPlainString();
        } catch (NumberFormatException notANumber) {
            return value.replace(" ", "").toLowerCase(Locale.ROOT);
        }
    }

    private static DescribeConfigsResult describe(int version, boolean synonyms, byte kind, String name, List<String> keys) throws IOException {
        var resource = new DescribeConfigsRequestData.DescribeConfigsResource().setResourceType(kind).setResourceName(name).setConfigurationKeys(keys);
        var request = new DescribeConfigsRequestData().setResources(List.of(resource)).setIncludeSynonyms(synonyms);
        var result = ((DescribeConfigsResponseData) server.call(version, request)).results().get(0);
        result.configs().sort(Comparator.comparing(it -> it.name()));
        return result;
    }

    private static void sayDescribed(int version, boolean synonyms, byte kind, String name, List<String> keys) throws IOException {
        var result = describe(version, synonyms, kind, name, keys);
        Connection.say("describe", version, code(result.errorCode()), result.resourceType(), result.resourceName(), result.configs().size());
        for (var it : result.configs()) {
            // Penstock unlinks a file at once, and none of its server's settings can be altered.
            String value = it.name().equals("file.delete.delay.ms") ? "" : it.value();
            Connection.say(it.name(), value, it.configType(), it.isSensitive(), kind == TOPIC && it.readOnly(), it.documentation());
            if (ONLY_VALUE.contains(it.name()) || it.name().equals("file.delete.delay.ms")) continue;
            var others = it.synonyms().stream().filter(synonym -> !synonym.name().equals("log.retention.hours"));
            Connection.say(it.name(), it.configSource(), others.toList());
        }
    }

    private static void sayOwnSettings(String topic) throws Exception {
        settle();
        var own = describe(4, false, TOPIC, topic, null).configs().stream().filter(it -> it.configSource() == OWN_SETTING);
        Connection.say("settings", topic, own.map(it -> it.name() + "=" + it.value()).toList());
    }

    private static void alter(int version, boolean onlyTries, List<String> topics, String... settings) throws IOException {
        var request = new AlterConfigsRequestData().setValidateOnly(onlyTries);
        for (String topic : topics) {
            var resource = new AlterConfigsRequestData.AlterConfigsResource().setResourceType(TOPIC).setResourceName(topic);
            for (String it : settings) {
                resource.configs().add(new AlterConfigsRequestData.AlterableConfig().setName(nameOf(it)).setValue(valueOf(it)));
            }
            request.resources().add(resource);
        }
        var results = ((AlterConfigsResponseData) server.call(version, request)).responses().stream();
        Connection.say("alter", version, Arrays.toString(settings), results.map(it -> it.resourceName() + " " + code(it.errorCode())).toList());
    }

    /** Each change is an operation, a space and a setting. */
    private static List<String> increment(int version, boolean onlyTries, List<String> topics, String... changes) throws IOException {
        var request = new IncrementalAlterConfigsRequestData().setValidateOnly(onlyTries);
        for (String topic : topics) {
            var resource = new IncrementalAlterConfigsRequestData.AlterConfigsResource().setResourceType(TOPIC).setResourceName(topic);
            for (String change : changes) {
                String[] words = change.split(" ");
                resource.configs().add(new IncrementalAlterConfigsRequestData.AlterableConfig()
                    .setConfigOperation((byte) OPERATIONS.indexOf(words[0])).setName(nameOf(words[1])).setValue(valueOf(words[1])));
            }
            request.resources().add(resource);
        }
        var results = ((IncrementalAlterConfigsResponseData) server.call(version, request)).responses().stream();
        return results.map(it -> it.resourceName() + " " + code(it.errorCode())).toList();
    }

    private static SimpleRecord record(long time, String key, int size) {
        return new SimpleRecord(time, key == null ? null : Utils.utf8(key), new byte[size]);
    }

    private static MemoryRecords batch(SimpleRecord... records) {
        return MemoryRecords.withRecords(Compression.NONE, records);
    }

    private static MemoryRecords threeFromProducer(int sequence) {
        return MemoryRecords.withIdempotentRecords(Compression.NONE, 8, (short) 0, sequence, record(1, "a", 1), record(1, "b", 1), record(1, "c", 1));
    }

    private static void send(int version, String topic, MemoryRecords batch) throws IOException {
        send(version, topic, 0, batch);
    }

    private static void send(int version, String topic, int partition, MemoryRecords batch) throws IOException {
        var data = new ProduceRequestData.PartitionProduceData().setIndex(partition).setRecords(batch);
        var request = new ProduceRequestData().setAcks((short) -1).setTimeoutMs(9000);
        request.topicData().add(new ProduceRequestData.TopicProduceData().setName(topic).setPartitionData(List.of(data)));
        var it = ((ProduceResponseData) server.call(version, request)).responses().iterator().next().partitionResponses().get(0);
        boolean hasAppendTime = Math.abs(it.logAppendTimeMs() - System.currentTimeMillis()) < 600_000;
        Connection.say("produce", version, topic, batch.sizeInBytes(), code(it.errorCode()), it.baseOffset(), it.logStartOffset(),
            hasAppendTime, it.recordErrors().stream().map(error -> error.batchIndex()).toList());
    }

    private static InitProducerIdResponseData producerId(int version, String transaction, long id, int epoch) throws IOException {
        var request = new InitProducerIdRequestData().setTransactionalId(transaction).setProducerId(id).setProducerEpoch((short) epoch);
        return (InitProducerIdResponseData) server.call(version, request);
    }

    private static CreatePartitionsTopic growth(String name, int count) {
        return new CreatePartitionsTopic().setName(name).setCount(count).setAssignments(null);
    }

    private static CreatePartitionsTopic growth(String name, int count, List<Integer> nodes) {
        return growth(name, count).setAssignments(List.of(new CreatePartitionsAssignment().setBrokerIds(nodes)));
    }

    private static void grow(int version, boolean onlyTries, CreatePartitionsTopic... topics) throws IOException {
        var request = new CreatePartitionsRequestData().setValidateOnly(onlyTries).setTimeoutMs(9000);
        for (var topic : topics) request.topics().add(topic);
        var results = ((CreatePartitionsResponseData) server.call(version, request)).results().stream();
        Connection.say("grow", version, Arrays.toString(topics), results.map(it -> it.name() + " " + code(it.errorCode())).sorted().toList());
    }

    private static void trim(int version, String name, int partition, long... offsets) throws IOException {
        var topic = new DeleteRecordsRequestData.DeleteRecordsTopic().setName(name);
        for (long offset : offsets) {
            topic.partitions().add(new DeleteRecordsRequestData.DeleteRecordsPartition().setPartitionIndex(partition).setOffset(offset));
        }
        var request = new DeleteRecordsRequestData().setTopics(List.of(topic)).setTimeoutMs(9000);
        Connection.say("trim", version, Arrays.toString(offsets), ((DeleteRecordsResponseData) server.call(version, request)).topics());
    }

    private static void sayFetched(String name, int partition, long offset) throws IOException {
        var wanted = new FetchRequestData.FetchPartition().setPartition(partition).setFetchOffset(offset).setPartitionMaxBytes(1 << 20);
        var topic = new FetchRequestData.FetchTopic().setTopic(name).setPartitions(List.of(wanted));
        var it = ((FetchResponseData) server.call(11, new FetchRequestData().setTopics(List.of(topic)))).responses().get(0).partitions().get(0);
        Connection.say("fetch", offset, code(it.errorCode()), it.logStartOffset(), it.highWatermark(), it.records().sizeInBytes());
    }

    private static void sayLogDirs(int version, DescribeLogDirsRequestData request) throws IOException {
        var response = (DescribeLogDirsResponseData) server.call(version, request);
        for (var it : response.results()) {
            var partitions = new ArrayList<String>();
            for (var topic : it.topics()) {
                // Each deletes the files of deleted records in its own time.
                if (topic.name().startsWith("__") || List.of("trimmed", "both").contains(topic.name())) continue;
                topic.partitions().forEach(partition -> partitions.add(topic.name() + " " + partition));
                if (topic.partitions().isEmpty()) partitions.add(topic.name());
            }
            Connection.say("directory", version, code(response.errorCode()), code(it.errorCode()), it.logDir().startsWith("/"),
                it.usableBytes() > 0, it.totalBytes() > it.usableBytes());
            partitions.stream().sorted().forEach(Connection::say);
        }
    }

    private static DeleteTopicState named(String name) {
        return new DeleteTopicState().setName(name);
    }

    private static DeleteTopicState withId(Uuid id) {
        return new DeleteTopicState().setTopicId(id);
    }

    private static void deleteBy(Uuid known, DeleteTopicState... topics) throws IOException {
        delete(6, new DeleteTopicsRequestData().setTopics(List.of(topics)), known);
    }

    private static void delete(int version, DeleteTopicsRequestData request, Uuid known) throws IOException {
        var results = ((DeleteTopicsResponseData) server.call(version, request.setTimeoutMs(9000))).responses();
        Stream<String> lines = results.stream().map(it -> it.name() + " " + (it.topicId().equals(known) ? "known" : it.topicId()) + " " + code(it.errorCode()));
        Connection.say("delete", version, lines.sorted().toList());
    }
}
