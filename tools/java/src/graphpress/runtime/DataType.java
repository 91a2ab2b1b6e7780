package graphpress.runtime;

/** The type of a tensor's values. */
public enum DataType {
  FLOAT32(1, 4),
  FLOAT64(2, 8),
  INT32(3, 4),
  UINT8(4, 1),
  INT16(5, 2),
  INT8(6, 1),
  COMPLEX64(8, 8),
  INT64(9, 8),
  BOOL(10, 1),
  BFLOAT16(14, 2),
  UINT16(17, 2),
  COMPLEX128(18, 16),
  FLOAT16(19, 2),
  UINT32(22, 4),
  UINT64(23, 8);

  /** As in the C API. */
  final int number;

  private final int byteSize;

  DataType(int number, int byteSize) {
    this.number = number;
    this.byteSize = byteSize;
  }

  /** The bytes of one value. */
  public int getByteSize() {
    return byteSize;
  }

  static DataType withNumber(long number) {
    for (DataType type : values()) {
      if (type.number == number)
        return type;
    }
    throw GraphpressException.invalid("type " + number + " is newer than this jar: upgrade it");
  }
}
