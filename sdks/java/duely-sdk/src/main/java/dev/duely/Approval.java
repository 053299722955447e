package dev.duely;

import dev.duely.internal.Arguments;
import java.util.Objects;

/**
 * Who must approve: {@code Approval.of("Refund 500 euros").count(2).notSubmitter(true)}.
 *
 * @param description what approvers are shown
 * @param count how many different people
 * @param role the least role that each needs
 * @param notSubmitter whether the run's submitter cannot be one of them
 */
public record Approval(String description, int count, Role role, boolean notSubmitter) {
  /** The roles that can approve. */
  public enum Role {
    OPERATOR,
    ADMIN
  }

  public Approval {
    Objects.requireNonNull(description, "description");
    Objects.requireNonNull(role, "role");
    Arguments.check(count >= 1, "count: must be at least 1");
  }

  /** By any one operator. */
  public static Approval of(String description) {
    return new Approval(description, 1, Role.OPERATOR, false);
  }

  public Approval count(int value) {
    return new Approval(description, value, role, notSubmitter);
  }

  public Approval role(Role value) {
    return new Approval(description, count, value, notSubmitter);
  }

  public Approval notSubmitter(boolean value) {
    return new Approval(description, count, role, value);
  }
}
