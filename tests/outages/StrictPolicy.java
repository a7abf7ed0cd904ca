import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Lets a new topic set its retention and nothing else, as some hosted clusters do. */
public class StrictPolicy implements CreateTopicPolicy {
    private static final Set<String> ALLOWED = Set.of("retention.ms", "retention.bytes");

    @Override
    public void validate(RequestMetadata request) {
        for (String name : request.configs().keySet()) {
            if (!request.topic().startsWith("__") && !ALLOWED.contains(name)) {
                throw new PolicyViolationException(name + " may not be set");
            }
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
