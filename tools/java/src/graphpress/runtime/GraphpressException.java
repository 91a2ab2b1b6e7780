package graphpress.runtime;

/** A model or an input was refused. The message is one line that says why. */
public final class GraphpressException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of the C API's statuses. */
  public enum Reason {
    /** An argument, an input, or the graph is at fault. */
    INVALID,
    /** The graph has ops that the engine lacks. */
    UNSUPPORTED,
    OUT_OF_MEMORY
  }

  private final Reason reason;

  GraphpressException(Reason reason, String message) {
    super(message);
    this.reason = reason;
  }

  static GraphpressException invalid(String message) {
    return new GraphpressException(Reason.INVALID, message);
  }

  public Reason getReason() {
    return reason;
  }
}
