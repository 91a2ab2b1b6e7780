package graphpress.runtime;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** The C API, as jni.cc gives it. Every buffer must be direct, and is used whole. */
final class Native {
  static {
    System.loadLibrary("graphpress_jni");
  }

  private Native() {}

  static native long load(
      ByteBuffer graph, boolean isMappedFile, ByteBuffer inputs, ByteBuffer outputs, int threads);

  static native long share(long model);

  static native void free(long model);

  static native void feedBack(long model, int output, int input);

  static native void copyState(long from, long to);

  static native void setInput(long model, int index, int type, long[] shape, ByteBuffer data);

  static native void run(long model);

  /** The buffer must have the size that {@link #spec} gives. */
  static native void copyOutput(long model, int index, ByteBuffer data);

  private static native byte[] name(long model, boolean isInput, int index);

  private static native long[] describe(long model, boolean isInput, int index);

  static List<String> names(long model, boolean ofInputs) {
    List<String> names = new ArrayList<>();
    for (byte[] name; (name = name(model, ofInputs, names.size())) != null;) {
      names.add(new String(name, UTF_8));
    }
    return names;
  }

  /** Of an input as it is declared, or of an output as it came from the last run. */
  static TensorSpec spec(long model, boolean isInput, int index) {
    long[] numbers = describe(model, isInput, index);
    long[] shape = numbers[1] < 0 ? null : Arrays.copyOfRange(numbers, 2, numbers.length);
    return new TensorSpec(DataType.withNumber(numbers[0]), shape);
  }

  /** A C string with commas between the names, or null if there are none. */
  static ByteBuffer joined(List<String> names) {
    StringBuilder text = new StringBuilder();
    for (String name : names) text.append(text.length() == 0 ? "" : ",").append(name);
    byte[] bytes = text.append('\0').toString().getBytes(UTF_8);
    return names.isEmpty() ? null : ByteBuffer.allocateDirect(bytes.length).put(bytes);
  }

  /** jni.cc calls it. */
  private static void fail(int status, byte[] message) {
    GraphpressException.Reason reason = GraphpressException.Reason.values()[status - 1];
    throw new GraphpressException(reason, new String(message, UTF_8));
  }
}
