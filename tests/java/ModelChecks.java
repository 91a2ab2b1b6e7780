import graphpress.runtime.*;
import graphpress.runtime.GraphpressException.Reason;
import java.io.*;
import java.nio.*;
import java.nio.channels.FileChannel;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;

/** java_test.py writes the models, and runs each public check. */
public class ModelChecks {
  interface Action {
    void run() throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    ModelChecks.class.getMethod(arguments[0]).invoke(null);
    System.out.println("passed");
  }

  static ByteBuffer direct(String name) throws IOException {
    byte[] bytes = Files.readAllBytes(Path.of(name));
    return ByteBuffer.allocateDirect(bytes.length).order(ByteOrder.nativeOrder()).put(bytes).flip();
  }

  static Tensor images() throws IOException {
    return Tensor.wrap(direct("input.raw"), DataType.FLOAT32, 8, 12, 12, 3);
  }

  static void assertAnswers(Model model) throws IOException {
    assert model.run(images()).get(0).getBuffer().equals(direct("output.raw"));
  }

  static Reason refusal(String mention, Action action) throws Exception {
    try {
      action.run();
    } catch (GraphpressException error) {
      assert error.getMessage().contains(mention) : error;
      return error.getReason();
    }
    throw new AssertionError("no refusal with " + mention);
  }

  static Tensor ints(int... values) {
    return Tensor.of(values, values.length);
  }

  public static void aFileGivesTensorFlowsBytesEvenAfterItIsEmptied() throws Exception {
    Path copy = Files.copy(Path.of("int8.pb"), Path.of("copy.pb"));
    try (Model model = Model.load(copy.toFile(), new Options().threads(2))) {
      Files.write(copy, new byte[0]);
      assert model.getInputs().toString().equals("{input=FLOAT32[-1, 12, 12, 3]}");
      assert model.getOutputs().equals(List.of("output"));
      assertAnswers(model);
    }
  }

  public static void anAssetIsAPartOfALargerFile() throws Exception {
    byte[] graph = Files.readAllBytes(Path.of("int8.pb"));
    byte[] whole = new byte[graph.length + 20];
    System.arraycopy(graph, 0, whole, 7, graph.length);
    List<ByteBuffer> buffers = new ArrayList<>();
    try (FileChannel channel = FileChannel.open(Files.write(Path.of("app.apk"), whole))) {
      buffers.add(channel.map(FileChannel.MapMode.READ_ONLY, 7, graph.length));
    }
    buffers.add(direct("app.apk").position(7).limit(7 + graph.length));
    buffers.add(ByteBuffer.wrap(whole, 7, graph.length));
    for (ByteBuffer buffer : buffers) {
      try (Model model = Model.load(buffer)) {
        assert buffer.equals(ByteBuffer.wrap(graph));
        while (!buffer.isReadOnly() && buffer.hasRemaining()) buffer.put((byte) 0);
        assertAnswers(model);
      }
    }
  }

  public static void resultsOutliveLaterRunsAndTheModel() throws Exception {
    List<Tensor> first;
    try (Model model = Model.load(new File("sum.pb"))) {
      first = model.run(ints(1, 2), ints(10, 20));
      Map<String, Tensor> named = model.run(Map.of("total", ints(5), "x", ints(1)));
      assert named.get("twice").toLongArray()[0] == 10;
      assert model.run(ints(), ints()).get(0).toIntArray().length == 0;
    }
    assert Arrays.equals(first.get(0).toIntArray(), new int[] {11, 22});
  }

  public static void resultsGoIntoTheCallersBuffers() throws Exception {
    ByteBuffer memory = ByteBuffer.allocateDirect(12).order(ByteOrder.nativeOrder());
    Tensor result = Tensor.wrap(memory.position(4), DataType.INT32, 2);
    try (Model model = Model.load(new File("sum.pb"), new Options().outputs("new_total"))) {
      List<Tensor> inputs = List.of(ints(1, 2), ints(10, 20));
      model.runInto(inputs, List.of(result));
      assert memory.getInt(0) == 0 && memory.getInt(4) == 11 && memory.getInt(8) == 22;
      refusal("is INT32[2], not INT32[1]", () -> model.runInto(inputs, List.of(ints(0))));
      ByteBuffer readOnly = memory.asReadOnlyBuffer().order(ByteOrder.nativeOrder());
      Tensor fixed = Tensor.wrap(readOnly, DataType.INT32, 2);
      refusal("read-only", () -> model.runInto(inputs, List.of(fixed)));
    }
  }

  static long twice(Model model) {
    return model.run(ints(1)).get(0).toLongArray()[0];
  }

  public static void anOutputIsFedBack() throws Exception {
    try (Model model = Model.load(new File("sum.pb"), new Options().state("total", "new_total"))) {
      assert model.getInputs().keySet().equals(Set.of("x"));
      assert twice(model) == 0 && twice(model) == 2;
      try (Model other = model.withOwnState()) {
        assert twice(other) == 0;
        other.setState("total", model.getState("total"));
        assert twice(other) == 4 && twice(other) == 6 && twice(model) == 4;
      }
      model.resetState();
      assert twice(model) == 0;
      refusal("use one of [total]", () -> model.getState("x"));
    }
  }

  public static void aStatefulModelGoesOnUntilItIsReset() throws Exception {
    try (Model model = Model.load(new File("counter.pb"))) {
      Tensor one = Tensor.of(new float[] {1}, 1);
      for (int count : new int[] {1, 2, 3, 1}) {
        assert model.run(one).get(0).toFloatArray()[0] == count;
        if (count == 3)
          model.resetState();
      }
    }
  }

  public static void threadsShareAModelOrItsWeights() throws Exception {
    Model model = Model.load(new File("int8.pb"), new Options().threads(2));
    Callable<Void> task = () -> {
      try (Model own = model.withOwnState()) {
        assertAnswers(own);
        assertAnswers(model);
      }
      return null;
    };
    try (ExecutorService pool = Executors.newFixedThreadPool(4)) {
      for (Future<Void> done : pool.invokeAll(Collections.nCopies(40, task))) done.get();
    }
    Model last = model.withOwnState();
    model.close();
    model.close();
    assertAnswers(last);
    try {
      assertAnswers(model);
      throw new AssertionError("a closed model ran");
    } catch (IllegalStateException expected) {
      assert expected.getMessage().contains("closed");
    }
  }

  public static void badModelsAreRefused() throws Exception {
    File sum = new File("sum.pb");
    assert refusal("cut.pb", () -> Model.load(new File("cut.pb"))) == Reason.INVALID;
    assert refusal("AsString", () -> Model.load(new File("strings.pb"))) == Reason.UNSUPPORTED;
    refusal("empty", () -> Model.load(ByteBuffer.allocate(0)));
    refusal("'🙂'", () -> Model.load(sum, new Options().outputs("🙂")));
    refusal("'totl'", () -> Model.load(sum, new Options().state("totl", "new_total")));
    refusal("threads", () -> new Options().threads(-1));
  }

  public static void badInputsAreRefusedAndTheModelGoesOn() throws Exception {
    try (Model model = Model.load(new File("int8.pb"))) {
      refusal("for each of [input]", () -> model.run());
      refusal("not [image]", () -> model.run(Map.of("image", images())));
      refusal("not int32", () -> model.run(ints(1)));
      refusal("has shape", () -> model.run(Tensor.allocate(DataType.FLOAT32, 12, 12, 3)));
      assertAnswers(model);
    }
    refusal("not direct", () -> Tensor.wrap(ByteBuffer.allocate(1), DataType.UINT8, 1));
    refusal("nativeOrder", () -> Tensor.wrap(ByteBuffer.allocateDirect(4), DataType.FLOAT32, 1));
    refusal("takes 4 bytes", () -> Tensor.wrap(direct("input.raw"), DataType.FLOAT32, 1));
    refusal("takes 3 values, not 2", () -> Tensor.of(new float[2], 3));
    refusal("negative", () -> Tensor.allocate(DataType.INT8, -1, -1));
    refusal("2 GB", () -> Tensor.allocate(DataType.INT8, 1L << 32, 1L << 32));
    refusal("holds INT32", () -> ints(1).toFloatArray());
  }
}
