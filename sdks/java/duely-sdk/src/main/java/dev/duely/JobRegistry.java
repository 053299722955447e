package dev.duely;

import dev.duely.internal.AnnotatedMethods;
import dev.duely.internal.Binding;
import dev.duely.internal.Catalog;
import duely.worker.v1.Worker.Phase;
import java.util.Map;

/**
 * The jobs and the handlers of an application. Each method throws {@link DeclarationException} for
 * a mistake that it can see; the server finds the others when the worker starts.
 */
public final class JobRegistry {
  private final Catalog catalog;

  /** The application's name becomes the owner of its jobs. */
  public JobRegistry(String application) {
    this(application, new Jackson2Codec());
  }

  public JobRegistry(String application, JsonCodec codec) {
    catalog = new Catalog(application, codec);
  }

  /** Adds the methods of these objects that have {@link DuelyJob} or one of its kin. */
  public JobRegistry register(Object... targets) {
    for (Object target : targets) {
      AnnotatedMethods.registerAll(catalog, target);
    }
    return this;
  }

  /** Offers a handler, as {@link DuelyHandler} does. With {@code Void}, it takes no input. */
  public <I> JobRegistry handler(String name, Class<I> input, JobHandler<? super I> handler) {
    Class<?> type = input == Void.class ? null : input;
    @SuppressWarnings("unchecked")
    Binding binding =
        new Binding(
            "the handler " + name,
            type,
            false,
            (context, value) -> handler.handle(context, (I) value));
    catalog.addHandler(name, Phase.PHASE_MAIN, binding);
    return this;
  }

  /** Declares a job that names its handlers in {@code run} or {@code steps}. */
  public JobRegistry declare(JobDefinition job) {
    String handler =
        job.fields().get("run") instanceof Map<?, ?> run && run.containsKey("handler")
            ? " of the handler " + run.get("handler")
            : "";
    catalog.addJob("the job " + job.name() + handler, job);
    return this;
  }

  /** Lets the declarations replace jobs that belong to a file or to another application. */
  public JobRegistry takeOver(boolean takeOver) {
    catalog.setTakeOver(takeOver);
    return this;
  }

  /** For the SDK's other modules. It is not part of the API. */
  public Catalog catalog() {
    return catalog;
  }
}
