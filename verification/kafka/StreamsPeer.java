import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.function.Consumer;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.errors.InvalidStateStoreException;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/**
 * Three Kafka Streams applications with default settings. Each line of input is a command: start,
 * stop, or show, which prints the applications' state. Each is answered last by the line "done".
 * Usage: StreamsPeer ADDRESS STATE-DIRECTORY
 */
public final class StreamsPeer {
    private static final Serde<String> TEXT = Serdes.String();
    private static final String STORE = "state";
    private static final Map<String, Consumer<StreamsBuilder>> TOPOLOGIES =
        Map.of("words", StreamsPeer::countWords, "windows", StreamsPeer::countInWindows, "join", StreamsPeer::joinTables);
    private static final Map<String, KafkaStreams> RUNNING = new LinkedHashMap<>();

    private StreamsPeer() {}

    public static void main(String[] arguments) throws Exception {
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String command; (command = commands.readLine()) != null; System.out.println("done")) {
            switch (command) {
                case "start" -> TOPOLOGIES.keySet().forEach(name -> start(name, arguments[0], arguments[1]));
                case "show" -> RUNNING.forEach(StreamsPeer::show);
                case "stop" -> stop(arguments[0]);
                default -> throw new IllegalArgumentException(command);
            }
        }
        System.exit(0);
    }

    private static void countWords(StreamsBuilder builder) {
        builder.stream("lines", Consumed.with(TEXT, TEXT))
            .flatMapValues(line -> List.of(line.split(" ")))
            .groupBy((key, word) -> word, Grouped.with(TEXT, TEXT))
            .count(Materialized.as(STORE))
            .toStream()
            .mapValues(count -> count.toString())
            .to("words-out", Produced.with(TEXT, TEXT));
    }

    private static void countInWindows(StreamsBuilder builder) {
        builder.stream("clicks", Consumed.with(TEXT, TEXT))
            .groupByKey()
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
            .count(Materialized.as(STORE))
            .toStream((window, count) -> nameOf(window))
            .mapValues(count -> count.toString())
            .to("windows-out", Produced.with(TEXT, TEXT));
    }

    private static void joinTables(StreamsBuilder builder) {
        builder.table("names", Consumed.with(TEXT, TEXT), textStore("names"))
            .join(builder.table("towns", Consumed.with(TEXT, TEXT), textStore("towns")), (name, town) -> name + "/" + town, textStore(STORE))
            .toStream()
            .to("join-out", Produced.with(TEXT, TEXT));
    }

    private static Materialized<String, String, KeyValueStore<Bytes, byte[]>> textStore(String name) {
        return Materialized.<String, String, KeyValueStore<Bytes, byte[]>>as(name).withKeySerde(TEXT).withValueSerde(TEXT);
    }

    private static String nameOf(Windowed<?> window) {
        return window.key() + "@" + window.window().start();
    }

    private static void start(String name, String address, String stateDirectory) {
        var settings = new Properties();
        settings.putAll(Map.of("application.id", name, "bootstrap.servers", address, "state.dir", stateDirectory));
        var builder = new StreamsBuilder();
        TOPOLOGIES.get(name).accept(builder);
        var streams = new KafkaStreams(builder.build(), settings);
        streams.start();
        RUNNING.put(name, streams);
    }

    private static void show(String name, KafkaStreams streams) {
        if (streams.state().hasStartedOrFinishedShuttingDown()) throw new IllegalStateException(name + " has failed");
        try {
            if (name.equals("windows")) {
                try (var all = streams.store(StoreQueryParameters.fromNameAndType(STORE, QueryableStoreTypes.windowStore())).all()) {
                    all.forEachRemaining(it -> System.out.println(name + " " + nameOf(it.key) + " " + it.value));
                }
            } else {
                show(name, streams, STORE);
            }
            if (name.equals("join")) {
                for (String table : List.of("names", "towns")) show(table, streams, table);
            }
        } catch (InvalidStateStoreException notYet) {
            // The application is joining its group or restoring its state, and will be asked again.
        }
    }

    private static void show(String label, KafkaStreams streams, String store) {
        try (var all = streams.store(StoreQueryParameters.fromNameAndType(store, QueryableStoreTypes.keyValueStore())).all()) {
            all.forEachRemaining(it -> System.out.println(label + " " + it.key + " " + it.value));
        }
    }

    /** Closing commits. It does not leave the group, so the next start would wait for a session to end. */
    private static void stop(String address) throws Exception {
        RUNNING.values().forEach(KafkaStreams::close);
        try (var admin = Admin.create(Map.of("bootstrap.servers", address))) {
            for (String group : RUNNING.keySet()) {
                admin.removeMembersFromConsumerGroup(group, new RemoveMembersFromConsumerGroupOptions()).all().get();
            }
        }
        RUNNING.clear();
    }
}
