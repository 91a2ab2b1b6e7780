package graphpress.runtime;

import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** How to load a {@link Model}. Each method returns this object, so calls can be chained. */
public final class Options {
  int threads = 1;
  List<String> inputs = Collections.emptyList();
  List<String> outputs = Collections.emptyList();
  final Map<String, String> state = new LinkedHashMap<>();

  public Options() {}

  /** How many threads a run may use. The default is 1, and 0 takes all CPUs. */
  public Options threads(int count) {
    if (count < 0) {
      throw GraphpressException.invalid(count + " is not a count of threads: give 0 or more");
    }
    threads = count;
    return this;
  }

  /** The tensors to feed. By default, the Placeholders that the outputs need. */
  public Options inputs(String... names) {
    inputs = Arrays.asList(names.clone());
    return this;
  }

  /** The tensors to give. By default, the node "output", or else the nodes that nothing reads. */
  public Options outputs(String... names) {
    outputs = Arrays.asList(names.clone());
    return this;
  }

  /** Makes an output the next value of an input. Runs then neither take nor give it. */
  public Options state(String input, String output) {
    state.put(input, output);
    return this;
  }
}
