package graphpress.runtime;

import static graphpress.runtime.GraphpressException.invalid;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;

/** Dense, row-major values in a direct buffer. It needs no closing. */
public final class Tensor {
  private final DataType type;
  private final long[] shape;
  final ByteBuffer data;

  private Tensor(ByteBuffer data, DataType type, long[] shape) {
    this.data = data;
    this.type = type;
    this.shape = shape.clone();
  }

  /** A tensor of zeros. Fill it through {@link #getBuffer}. */
  public static Tensor allocate(DataType type, long... shape) {
    return new Tensor(ByteBuffer.allocateDirect(byteCount(type, shape)), type, shape);
  }

  /** Uses a direct buffer from its position to its limit, and does not copy it. */
  public static Tensor wrap(ByteBuffer buffer, DataType type, long... shape) {
    if (!buffer.isDirect())
      throw invalid("the buffer is not direct: use allocateDirect");
    if (type.getByteSize() > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw invalid("the buffer is " + buffer.order() + ": fill it in ByteOrder.nativeOrder()");
    }
    int bytes = byteCount(type, shape);
    if (buffer.remaining() != bytes) {
      String wanted = new TensorSpec(type, shape) + " takes " + bytes + " bytes";
      throw invalid(wanted + ", but " + buffer.remaining() + " remain: rewind or limit the buffer");
    }
    return new Tensor(buffer.slice(), type, shape);
  }

  /** Copies the values. Without a shape, it is a scalar. */
  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = holding(values.length, DataType.FLOAT32, shape);
    tensor.getBuffer().asFloatBuffer().put(values);
    return tensor;
  }

  public static Tensor of(int[] values, long... shape) {
    Tensor tensor = holding(values.length, DataType.INT32, shape);
    tensor.getBuffer().asIntBuffer().put(values);
    return tensor;
  }

  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = holding(values.length, DataType.INT64, shape);
    tensor.getBuffer().asLongBuffer().put(values);
    return tensor;
  }

  public static Tensor of(boolean[] values, long... shape) {
    Tensor tensor = holding(values.length, DataType.BOOL, shape);
    for (int i = 0; i < values.length; ++i) tensor.data.put(i, (byte) (values[i] ? 1 : 0));
    return tensor;
  }

  public DataType getType() {
    return type;
  }

  public long[] getShape() {
    return shape.clone();
  }

  /** A new view of the tensor's own memory, at position 0 and in the CPU's byte order. */
  public ByteBuffer getBuffer() {
    return data.duplicate().order(ByteOrder.nativeOrder());
  }

  public float[] toFloatArray() {
    float[] values = new float[countOf(DataType.FLOAT32)];
    getBuffer().asFloatBuffer().get(values);
    return values;
  }

  public int[] toIntArray() {
    int[] values = new int[countOf(DataType.INT32)];
    getBuffer().asIntBuffer().get(values);
    return values;
  }

  public long[] toLongArray() {
    long[] values = new long[countOf(DataType.INT64)];
    getBuffer().asLongBuffer().get(values);
    return values;
  }

  @Override
  public String toString() {
    return new TensorSpec(type, shape).toString();
  }

  private int countOf(DataType wanted) {
    if (type != wanted)
      throw invalid("the tensor holds " + type + ", not " + wanted);
    return data.capacity() / type.getByteSize();
  }

  private static Tensor holding(int count, DataType type, long[] shape) {
    int wanted = byteCount(type, shape) / type.getByteSize();
    if (count != wanted) {
      throw invalid(
          "shape " + Arrays.toString(shape) + " takes " + wanted + " values, not " + count);
    }
    return allocate(type, shape);
  }

  private static int byteCount(DataType type, long[] shape) {
    double bytes = type.getByteSize(); // A long could overflow.
    for (long size : shape) {
      if (size < 0)
        throw invalid("shape " + Arrays.toString(shape) + " has a negative size");
      bytes *= size;
    }
    if (bytes > Integer.MAX_VALUE) {
      throw invalid("shape " + Arrays.toString(shape) + " is over the 2 GB that a buffer can hold");
    }
    return (int) bytes;
  }
}
