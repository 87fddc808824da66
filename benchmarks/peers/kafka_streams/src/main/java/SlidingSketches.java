import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.util.Properties;
import java.util.stream.IntStream;
import org.apache.datasketches.kll.KllFloatsSketch;
import org.apache.datasketches.memory.Memory;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The job on Kafka Streams: one KLL sketch a sub-window, in a cached in-memory store with a changelog.
 * A reading rewrites only its open sub-window. Closed ones are written once, in a ring, and read for snapshots.
 */
public final class SlidingSketches extends ContextualProcessor<String, byte[], String, byte[]> {
  public static final class Reading {
    public String sensor;
    public float value;
    public double time;
    public String group;
  }

  public record Snapshot(String sensor, long total, long count, float[] edges) {}

  private static final int SUB_WINDOWS = 20;
  private static final int SUB_WINDOW_S = 180;
  /** A stored value is the sub-window's index, the sensor's total, and then the sketch. */
  private static final int HEAD_BYTES = 16;
  private static final double[] LEVELS = IntStream.rangeClosed(0, 64).mapToDouble(i -> i / 64.0).toArray();
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final ObjectReader READER = JSON.readerFor(Reading.class);

  private KeyValueStore<String, byte[]> store;

  @Override
  public void init(ProcessorContext<String, byte[]> context) {
    super.init(context);
    store = context.getStateStore("sketches");
  }

  @Override
  public void process(Record<String, byte[]> message) {
    try {
      Reading reading = READER.readValue(message.value());
      long index = (long) Math.floor(reading.time / SUB_WINDOW_S);
      long total = 0;
      KllFloatsSketch sketch = null;
      byte[] stored = store.get(reading.sensor);
      if (stored != null) {
        ByteBuffer head = ByteBuffer.wrap(stored);
        long newest = head.getLong();
        total = head.getLong();
        if (index > newest) {
          store.put(reading.sensor + "/" + newest % SUB_WINDOWS, stored);
          context().forward(message.withValue(JSON.writeValueAsBytes(snapshot(reading.sensor, newest, total))));
        } else {
          index = newest;
          sketch = sketchOf(stored);
        }
      }
      if (sketch == null) {
        sketch = KllFloatsSketch.newHeapInstance();
      }
      sketch.update(reading.value);
      byte[] body = sketch.toByteArray();
      ByteBuffer next = ByteBuffer.allocate(HEAD_BYTES + body.length);
      store.put(reading.sensor, next.putLong(index).putLong(total + 1).put(body).array());
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private Snapshot snapshot(String sensor, long newest, long total) {
    KllFloatsSketch window = KllFloatsSketch.newHeapInstance();
    for (int slot = 0; slot < SUB_WINDOWS; slot++) {
      byte[] stored = store.get(sensor + "/" + slot);
      if (stored != null && ByteBuffer.wrap(stored).getLong() > newest - SUB_WINDOWS) {
        window.merge(sketchOf(stored));
      }
    }
    return new Snapshot(sensor, total, window.getN(), window.getQuantiles(LEVELS));
  }

  private static KllFloatsSketch sketchOf(byte[] stored) {
    return KllFloatsSketch.heapify(Memory.wrap(stored).region(HEAD_BYTES, stored.length - HEAD_BYTES));
  }

  /** Arguments: the broker, the application's name, a folder, the input topic, and ms between commits. */
  public static void main(String[] arguments) {
    String app = arguments[1];
    var keys = Serdes.String();
    var values = Serdes.ByteArray();
    var sketches = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("sketches"), keys, values);
    Topology topology = new Topology()
        .addSource("input", keys.deserializer(), values.deserializer(), arguments[3])
        .addProcessor("count", SlidingSketches::new, "input")
        .addStateStore(sketches.withCachingEnabled(), "count")
        .addSink("density", app + ".density", keys.serializer(), values.serializer(), "count");

    Properties config = new Properties();
    config.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, arguments[0]);
    config.put(StreamsConfig.APPLICATION_ID_CONFIG, app);
    config.put(StreamsConfig.STATE_DIR_CONFIG, arguments[2]);
    config.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
    config.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, arguments[4]);
    // The default of 10 s would end a transaction that waits behind a busy machine.
    config.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 60_000);
    // Room for every sensor's sketches, so that the changelog is written only at commits.
    config.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 512L << 20);
    KafkaStreams streams = new KafkaStreams(topology, config);
    streams.setUncaughtExceptionHandler(error -> {
      error.printStackTrace();
      Runtime.getRuntime().halt(1);
      return null;
    });
    Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
    streams.start();
  }
}
