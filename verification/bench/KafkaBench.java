import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.common.utils.Time;
import org.apache.kafka.server.util.KafkaScheduler;
import org.apache.kafka.storage.internals.log.Cleaner;
import org.apache.kafka.storage.internals.log.CleanerConfig;
import org.apache.kafka.storage.internals.log.LogConfig;
import org.apache.kafka.storage.internals.log.LogDirFailureChannel;
import org.apache.kafka.storage.internals.log.LogToClean;
import org.apache.kafka.storage.internals.log.ProducerStateManagerConfig;
import org.apache.kafka.storage.internals.log.SkimpyOffsetMap;
import org.apache.kafka.storage.internals.log.UnifiedLog;
import org.apache.kafka.storage.internals.utils.Throttler;
import org.apache.kafka.storage.log.metrics.BrokerTopicStats;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

/**
 * Runs Kafka's code again and again in one JVM, so that it stays compiled. Each line of input is
 * answered with one line. "produce OPTIONS" and "consume OPTIONS" run Kafka's performance tools, and
 * give their last line. "recover DIRECTORY" gives the seconds taken and the log's end offset.
 * "compact DIRECTORY" gives the seconds that the broker's cleaner takes.
 */
public final class KafkaBench {
    private static final int DAY_MS = 86_400_000;
    /** A broker keeps its cleaner, with the map and the buffers, from one log to the next. */
    private static Cleaner cleaner;

    private KafkaBench() {}

    public static void main(String[] arguments) {
        PrintStream answers = System.out;
        var printed = new ByteArrayOutputStream();
        System.setOut(new PrintStream(printed, true, UTF_8));
        try (var input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
            answers.println("ready");
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                printed.reset();
                String[] words = line.split(" ", 2);
                switch (words[0]) {
                    case "produce" -> ProducerPerformance.main(words[1].split(" "));
                    case "consume" -> ConsumerPerformance.main(words[1].split(" "));
                    case "recover" -> recover(new File(words[1]));
                    case "compact" -> compact(new File(words[1]));
                    default -> throw new IllegalArgumentException("there is no such case: " + line);
                }
                String[] lines = printed.toString(UTF_8).split("\n");
                answers.println(lines[lines.length - 1]);
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    /** Opens a log as a broker does after a crash, when it has no recovery point. */
    private static void recover(File directory) throws Exception {
        var scheduler = new KafkaScheduler(1);
        scheduler.startup();
        long start = System.nanoTime();
        UnifiedLog log = open(directory, Map.of(), scheduler, false);
        double seconds = (System.nanoTime() - start) / 1e9;

        System.out.println(seconds + " " + log.logEndOffset());
        log.close();
        scheduler.shutdown();
    }

    /** Cleans a whole log as a broker's cleaner thread does, with its defaults and with no throttle. */
    private static void compact(File directory) throws Exception {
        var scheduler = new KafkaScheduler(1);
        scheduler.startup();
        var settings = Map.of("cleanup.policy", "compact", "segment.bytes", "67108864", "file.delete.delay.ms", "0");
        UnifiedLog log = open(directory, settings, scheduler, true);
        log.roll();
        log.updateHighWatermark(log.logEndOffset());
        if (cleaner == null) {
            var map = new SkimpyOffsetMap((int) CleanerConfig.LOG_CLEANER_DEDUPE_BUFFER_SIZE);
            var throttler = new Throttler(CleanerConfig.LOG_CLEANER_IO_MAX_BYTES_PER_SECOND, 300, "cleaner-io", "bytes", Time.SYSTEM);
            cleaner = new Cleaner(0, map, CleanerConfig.LOG_CLEANER_IO_BUFFER_SIZE / 2, log.config().maxMessageSize(),
                    CleanerConfig.LOG_CLEANER_DEDUPE_BUFFER_LOAD_FACTOR, throttler, Time.SYSTEM, partition -> {});
        }

        long start = System.nanoTime();
        cleaner.clean(new LogToClean(log, 0, log.logEndOffset(), false));
        System.out.println((System.nanoTime() - start) / 1e9);
        log.close();
        scheduler.shutdown();
    }

    private static UnifiedLog open(File directory, Map<String, String> settings, KafkaScheduler scheduler,
            boolean wasShutDownCleanly) throws Exception {
        var producers = new ProducerStateManagerConfig(DAY_MS, false);
        long startOffset = 0;
        long recoveryPoint = 0;
        return UnifiedLog.create(directory, new LogConfig(settings), startOffset, recoveryPoint, scheduler,
                new BrokerTopicStats(), Time.SYSTEM, DAY_MS, producers, DAY_MS, new LogDirFailureChannel(1),
                wasShutDownCleanly, Optional.empty());
    }
}
