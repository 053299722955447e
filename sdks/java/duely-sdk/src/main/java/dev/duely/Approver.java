package dev.duely;

import java.util.Objects;

/**
 * One person who approved.
 *
 * @param by the name that the audit log has
 * @param note empty if there is none
 */
public record Approver(String by, String note) {
  public Approver {
    note = Objects.requireNonNullElse(note, "");
  }
}
