package dev.duely;

import java.io.IOException;
import java.lang.reflect.Type;

/** Reads and writes inputs, results and all other values. */
public interface JsonCodec {
  /** JSON on one line. */
  String write(Object value) throws IOException;

  /** Reads one whole JSON value as the type. */
  Object read(String json, Type type) throws IOException;
}
