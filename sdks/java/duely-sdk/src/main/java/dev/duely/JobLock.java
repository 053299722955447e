package dev.duely;

/** A named lock that the attempt holds, until it is closed or the attempt ends. */
public interface JobLock extends AutoCloseable {
  /** Higher than that of every earlier holder. */
  long fencingToken();

  @Override
  void close();
}
