package dev.duely;

import dev.duely.internal.Arguments;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/**
 * What {@link StepContext#first} waits for: {@code Waits.signal("paid").orChild(check)}.
 *
 * @param signals the names of signals
 * @param children children that have been started
 * @param approval null for none
 */
public record Waits(List<String> signals, List<ChildRun<?>> children, Approval approval) {
  public Waits {
    signals = List.copyOf(signals);
    children = List.copyOf(children);
    Arguments.check(
        !signals.isEmpty() || !children.isEmpty() || approval != null,
        "waits: give a signal, a child or an approval");
  }

  public static Waits signal(String name) {
    return new Waits(List.of(name), List.of(), null);
  }

  public static Waits child(ChildRun<?> child) {
    return new Waits(List.of(), List.of(child), null);
  }

  public Waits orSignal(String name) {
    return new Waits(Stream.concat(signals.stream(), Stream.of(name)).toList(), children, approval);
  }

  public Waits orChild(ChildRun<?> child) {
    return new Waits(
        signals, Stream.concat(children.stream(), Stream.of(child)).toList(), approval);
  }

  public Waits orApproval(Approval wanted) {
    Arguments.check(approval == null, "approval: there can be only one");
    return new Waits(signals, children, Objects.requireNonNull(wanted, "approval"));
  }
}
