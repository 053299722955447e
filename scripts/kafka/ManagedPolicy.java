import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** For tests: refuses topic settings as managed services do. A topic's name picks the rules. */
public class ManagedPolicy implements CreateTopicPolicy, AlterConfigPolicy {
    @Override
    public void validate(CreateTopicPolicy.RequestMetadata request) {
        request.configs().forEach((key, value) -> check(request.topic(), key, value));
    }

    @Override
    public void validate(AlterConfigPolicy.RequestMetadata request) {
        request.configs().forEach((key, value) -> check(request.resource().name(), key, value));
    }

    private static void check(String topic, String key, String value) {
        if (topic.startsWith("fixed") && key.matches("segment\\..*|unclean\\..*|min\\.insync.*")) {
            throw new PolicyViolationException("This plan does not let you set " + key);
        }
        if (key.equals("segment.bytes") && Long.parseLong(value) < 50 << 20
                || key.equals("segment.ms") && Long.parseLong(value) < 300_000) {
            throw new PolicyViolationException("This plan needs a larger " + key);
        }
        boolean capped = topic.startsWith("capped") || topic.matches("fixed.*\\.logs\\..*");
        if (capped && key.equals("retention.ms")) {
            throw new PolicyViolationException("This plan keeps records for a week");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
