import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.KryoCopyable;
import com.esotericsoftware.kryo.KryoSerializable;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.apache.datasketches.kll.KllFloatsSketch;
import org.apache.datasketches.memory.Memory;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.producer.ProducerRecord;
import sun.misc.Signal;

/**
 * The job on Flink, in one JVM: one KLL sketch a sub-window, on the heap, with checkpoints to a folder.
 * The open sketch stays an object between readings. Closed ones are kept as bytes, in a ring.
 */
public final class SlidingSketches
    extends KeyedProcessFunction<String, SlidingSketches.Reading, Tuple2<String, byte[]>> {
  public static final class Reading {
    public String sensor;
    public float value;
    public double time;
    public String group;
  }

  public record Snapshot(String sensor, long total, long count, float[] edges) {}

  /** One sensor's state. Flink copies it if a reading comes while a checkpoint is being written. */
  public static final class Window implements KryoSerializable, KryoCopyable<Window> {
    long newest;
    long total;
    KllFloatsSketch open = KllFloatsSketch.newHeapInstance();
    long[] indexes = new long[SUB_WINDOWS];
    byte[][] closed = new byte[SUB_WINDOWS][];

    @Override
    public void write(Kryo kryo, Output output) {
      output.writeLong(newest);
      output.writeLong(total);
      output.writeLongs(indexes, 0, SUB_WINDOWS, true);
      kryo.writeObject(output, open.toByteArray());
      for (byte[] sketch : closed) {
        kryo.writeObjectOrNull(output, sketch, byte[].class);
      }
    }

    @Override
    public void read(Kryo kryo, Input input) {
      newest = input.readLong();
      total = input.readLong();
      indexes = input.readLongs(SUB_WINDOWS, true);
      open = sketchOf(kryo.readObject(input, byte[].class));
      for (int slot = 0; slot < SUB_WINDOWS; slot++) {
        closed[slot] = kryo.readObjectOrNull(input, byte[].class);
      }
    }

    @Override
    public Window copy(Kryo kryo) {
      Window copy = new Window();
      copy.newest = newest;
      copy.total = total;
      copy.open = sketchOf(open.toByteArray());
      copy.indexes = indexes.clone();
      copy.closed = closed.clone();
      return copy;
    }
  }

  private static final int SUB_WINDOWS = 20;
  private static final int SUB_WINDOW_S = 180;
  private static final double[] LEVELS = IntStream.rangeClosed(0, 64).mapToDouble(i -> i / 64.0).toArray();
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final ObjectReader READER = JSON.readerFor(Reading.class);

  private transient ValueState<Window> state;

  @Override
  public void open(OpenContext context) {
    state = getRuntimeContext().getState(new ValueStateDescriptor<>("window", Types.GENERIC(Window.class)));
  }

  @Override
  public void processElement(Reading reading, Context context, Collector<Tuple2<String, byte[]>> out)
      throws IOException {
    long index = (long) Math.floor(reading.time / SUB_WINDOW_S);
    Window window = state.value();
    if (window == null) {
      window = new Window();
      window.newest = index;
    } else if (index > window.newest) {
      int slot = (int) (window.newest % SUB_WINDOWS);
      window.indexes[slot] = window.newest;
      window.closed[slot] = window.open.toByteArray();
      out.collect(Tuple2.of(reading.sensor, JSON.writeValueAsBytes(snapshot(reading.sensor, window))));
      window.newest = index;
      window.open = KllFloatsSketch.newHeapInstance();
    }
    window.open.update(reading.value);
    window.total++;
    state.update(window);
  }

  private static Snapshot snapshot(String sensor, Window window) {
    KllFloatsSketch merged = KllFloatsSketch.newHeapInstance();
    for (int slot = 0; slot < SUB_WINDOWS; slot++) {
      if (window.closed[slot] != null && window.indexes[slot] > window.newest - SUB_WINDOWS) {
        merged.merge(sketchOf(window.closed[slot]));
      }
    }
    return new Snapshot(sensor, window.total, merged.getN(), merged.getQuantiles(LEVELS));
  }

  private static KllFloatsSketch sketchOf(byte[] stored) {
    return KllFloatsSketch.heapify(Memory.wrap(stored));
  }

  private static final class Readings extends AbstractDeserializationSchema<Reading> {
    @Override
    public Reading deserialize(byte[] message) throws IOException {
      return READER.readValue(message);
    }
  }

  /** Arguments: the broker, the application's name, a folder, the input topic, and ms between commits. */
  public static void main(String[] arguments) throws Exception {
    String broker = arguments[0];
    String app = arguments[1];
    String checkpoints = "file://" + arguments[2] + "/checkpoints";
    String output = app + ".density";
    Configuration config = Configuration.fromMap(Map.of(
        "state.backend.type", "hashmap",
        "execution.checkpointing.mode", "EXACTLY_ONCE",
        "execution.checkpointing.interval", arguments[4] + " ms",
        "execution.checkpointing.dir", checkpoints,
        "pipeline.object-reuse", "true",
        "restart-strategy.type", "none",
        "rest.bind-address", "127.0.0.1",
        "jobmanager.bind-host", "127.0.0.1",
        "taskmanager.bind-host", "127.0.0.1"));
    KafkaSource<Reading> source = KafkaSource.<Reading>builder()
        .setBootstrapServers(broker)
        .setGroupId(app)
        .setTopics(arguments[3])
        .setValueOnlyDeserializer(new Readings())
        .build();
    KafkaRecordSerializationSchema<Tuple2<String, byte[]>> records = (snapshot, context, time) ->
        new ProducerRecord<>(output, snapshot.f0.getBytes(StandardCharsets.UTF_8), snapshot.f1);
    KafkaSink<Tuple2<String, byte[]>> sink = KafkaSink.<Tuple2<String, byte[]>>builder()
        .setBootstrapServers(broker)
        .setRecordSerializer(records)
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(app)
        .setProperty("transaction.timeout.ms", "600000") // Flink's default is above a broker's limit.
        .build();
    var environment = StreamExecutionEnvironment.createLocalEnvironment(1, config);
    environment.fromSource(source, WatermarkStrategy.noWatermarks(), "input")
        .keyBy(reading -> reading.sensor, Types.STRING)
        .process(new SlidingSketches())
        .sinkTo(sink);

    // A shutdown hook would run beside Flink's own, which remove the files that it works with.
    CountDownLatch stopping = new CountDownLatch(1);
    Signal.handle(new Signal("TERM"), signal -> stopping.countDown());
    JobClient job = environment.executeAsync(app);
    job.getJobExecutionResult().whenComplete((result, error) -> {
      if (error != null) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
      }
    });
    System.out.println("The job has started.");
    stopping.await();
    job.stopWithSavepoint(false, checkpoints, SavepointFormatType.NATIVE).get();
    System.exit(0);
  }
}
