package graphpress.runtime;

import static graphpress.runtime.GraphpressException.invalid;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * A frozen GraphDef, float or 8-bit, ready to run. Close it to free its memory.
 *
 * <p>Any thread may call it, and calls take turns. For runs at the same time, give each thread a
 * model from {@link #withOwnState}. A bad model or input throws {@link GraphpressException}.
 */
public final class Model implements AutoCloseable {
  private long handle;
  private final List<String> allInputs;
  private final List<String> allOutputs;
  private final Map<String, String> state;
  private final Map<String, TensorSpec> inputs = new LinkedHashMap<>();
  private final List<String> outputs;

  public static Model load(File file) throws IOException {
    return load(file, new Options());
  }

  /** The file may be deleted or changed afterwards. */
  public static Model load(File file, Options options) throws IOException {
    try (FileInputStream stream = new FileInputStream(file)) {
      FileChannel channel = stream.getChannel();
      if (channel.size() > Integer.MAX_VALUE)
        throw invalid("a GraphDef cannot be over 2 GB");
      return load(channel.map(FileChannel.MapMode.READ_ONLY, 0, channel.size()), true, options);
    } catch (GraphpressException error) {
      throw new GraphpressException(error.getReason(), file + ": " + error.getMessage());
    }
  }

  public static Model load(ByteBuffer graph) {
    return load(graph, new Options());
  }

  /** Reads from the buffer's position to its limit, and keeps no reference to it. */
  public static Model load(ByteBuffer graph, Options options) {
    if (graph.isDirect())
      return load(graph.slice(), false, options);
    return load(
        ByteBuffer.allocateDirect(graph.remaining()).put(graph.duplicate()), false, options);
  }

  private static Model load(ByteBuffer graph, boolean isMappedFile, Options options) {
    if (graph.capacity() == 0)
      throw invalid("the graph is empty: give a frozen, binary GraphDef");
    ByteBuffer inputs = Native.joined(options.inputs);
    ByteBuffer outputs = Native.joined(options.outputs);
    long handle = Native.load(graph, isMappedFile, inputs, outputs, options.threads);
    try {
      Model model = new Model(handle, new LinkedHashMap<>(options.state));
      for (Map.Entry<String, String> entry : model.state.entrySet()) {
        int output = indexOf(entry.getValue(), model.allOutputs);
        Native.feedBack(handle, output, indexOf(entry.getKey(), model.allInputs));
      }
      return model;
    } catch (RuntimeException error) {
      Native.free(handle);
      throw error;
    }
  }

  private Model(long handle, Map<String, String> state) {
    this.handle = handle;
    this.state = state;
    allInputs = Native.names(handle, true);
    allOutputs = Native.names(handle, false);
    for (int i = 0; i < allInputs.size(); ++i) {
      String name = allInputs.get(i);
      if (!state.containsKey(name))
        inputs.put(name, Native.spec(handle, true, i));
    }
    outputs = new ArrayList<>(allOutputs);
    outputs.removeAll(state.values());
  }

  /** What a run takes, by name and in order. */
  public Map<String, TensorSpec> getInputs() {
    return Collections.unmodifiableMap(inputs);
  }

  /** The names of what a run gives, in order. */
  public List<String> getOutputs() {
    return Collections.unmodifiableList(outputs);
  }

  /** Takes one tensor for each input, and gives a new one for each output. */
  public synchronized List<Tensor> run(Tensor... tensors) {
    execute(Arrays.asList(tensors));
    List<Tensor> results = new ArrayList<>();
    for (String name : outputs) results.add(copyOfOutput(name));
    return results;
  }

  /** The same, by name. */
  public Map<String, Tensor> run(Map<String, Tensor> tensors) {
    if (!tensors.keySet().equals(inputs.keySet())) {
      throw invalid("give the inputs " + inputs.keySet() + ", not " + tensors.keySet());
    }
    List<Tensor> ordered = new ArrayList<>();
    for (String name : inputs.keySet()) ordered.add(tensors.get(name));
    Map<String, Tensor> results = new LinkedHashMap<>();
    for (Tensor result : run(ordered.toArray(new Tensor[0]))) {
      results.put(outputs.get(results.size()), result);
    }
    return results;
  }

  /** Writes into the caller's tensors, so that a camera's loop needs no new buffers. */
  public synchronized void runInto(List<Tensor> tensors, List<Tensor> results) {
    requireCount(results, outputs);
    execute(tensors);
    for (int i = 0; i < outputs.size(); ++i) {
      int index = allOutputs.indexOf(outputs.get(i));
      TensorSpec spec = Native.spec(handle, false, index);
      Tensor result = results.get(i);
      if (spec.getType() != result.getType()
          || !Arrays.equals(spec.getShape(), result.getShape())) {
        throw invalid("output '" + outputs.get(i) + "' is " + spec + ", not " + result);
      }
      if (result.data.isReadOnly())
        throw invalid("a result's buffer is read-only");
      Native.copyOutput(handle, index, result.data);
    }
  }

  /** Another model with the same weights, whose state starts anew. Close each of them. */
  public synchronized Model withOwnState() {
    return new Model(Native.share(openHandle()), state);
  }

  /** Sets a stateful RNN back to the state in its file, and what is fed back to zeros. */
  public synchronized void resetState() {
    try (Model unused = withOwnState()) {
      Native.copyState(unused.handle, handle);
    }
  }

  /** A copy of the value that is fed back to this input. It has one after a run. */
  public synchronized Tensor getState(String input) {
    indexOf(input, new ArrayList<>(state.keySet()));
    return copyOfOutput(state.get(input));
  }

  public synchronized void setState(String input, Tensor value) {
    indexOf(input, new ArrayList<>(state.keySet()));
    setInput(input, value);
  }

  /** It waits for a run that has begun. A second call does nothing. */
  @Override
  public synchronized void close() {
    Native.free(handle);
    handle = 0;
  }

  private long openHandle() {
    if (handle == 0)
      throw new IllegalStateException("the model is closed");
    return handle;
  }

  private void execute(List<Tensor> tensors) {
    List<String> names = new ArrayList<>(inputs.keySet());
    requireCount(tensors, names);
    for (int i = 0; i < names.size(); ++i) setInput(names.get(i), tensors.get(i));
    Native.run(openHandle());
  }

  private void setInput(String name, Tensor tensor) {
    int index = allInputs.indexOf(name);
    Native.setInput(openHandle(), index, tensor.getType().number, tensor.getShape(), tensor.data);
  }

  private Tensor copyOfOutput(String name) {
    int index = allOutputs.indexOf(name);
    TensorSpec spec = Native.spec(openHandle(), false, index);
    Tensor copy = Tensor.allocate(spec.getType(), spec.getShape());
    Native.copyOutput(handle, index, copy.data);
    return copy;
  }

  private static void requireCount(List<Tensor> tensors, List<String> names) {
    if (tensors.size() != names.size()) {
      throw invalid("give one tensor for each of " + names + ", not " + tensors.size());
    }
  }

  private static int indexOf(String name, List<String> names) {
    if (!names.contains(name))
      throw invalid("the state names '" + name + "': use one of " + names);
    return names.indexOf(name);
  }
}
