package graphpress.runtime;

import java.util.Arrays;

/** The type and the shape that an input takes. */
public final class TensorSpec {
  private final DataType type;
  private final long[] shape;

  TensorSpec(DataType type, long[] shape) {
    this.type = type;
    this.shape = shape;
  }

  public DataType getType() {
    return type;
  }

  /** A size of -1 stands for any size. Null stands for any rank. */
  public long[] getShape() {
    return shape == null ? null : shape.clone();
  }

  @Override
  public String toString() {
    return type + (shape == null ? "" : Arrays.toString(shape));
  }
}
