import com.netflix.fenzo.*;
import com.netflix.fenzo.plugins.BinPackingFitnessCalculators;
import com.netflix.fenzo.sla.ResAllocs;
import com.netflix.fenzo.sla.ResAllocsBuilder;
import java.util.*;
import java.util.stream.IntStream;
import org.apache.mesos.Protos;

/**
 * FenzoRate SECONDS (all | first): prints the tasks that Fenzo places a second, after a warm-up.
 * Each line of standard input is: host, quota or task; a name; a group; cpu, memory, disk and network.
 */
public class FenzoRate {
    static final int TASKS_PER_CALL = 1000;

    record Row(String kind, String name, String group, double[] amounts) {}

    record Lease(String getId, String hostname, double[] free, long getOfferedTime) implements VirtualMachineLease {
        public String getVMID() { return hostname; }
        public double cpuCores() { return free[0]; }
        public double memoryMB() { return free[1]; }
        public double diskMB() { return free[2]; }
        public double networkMbps() { return free[3]; }
        public List<Range> portRanges() { return List.of(); }
        public Protos.Offer getOffer() { return null; }
        public Map<String, Protos.Attribute> getAttributeMap() { return Collections.emptyMap(); }
        public Double getScalarValue(String name) { return null; }
        public Map<String, Double> getScalarValues() { return Map.of(); }
    }

    record Request(String getId, String taskGroupName, double[] asks) implements TaskRequest {
        public double getCPUs() { return asks[0]; }
        public double getMemory() { return asks[1]; }
        public double getDisk() { return asks[2]; }
        public double getNetworkMbps() { return asks[3]; }
        public int getPorts() { return 0; }
        public Map<String, Double> getScalarRequests() { return null; }
        public Map<String, NamedResourceSetRequest> getCustomNamedResources() { return Map.of(); }
        public List<ConstraintEvaluator> getHardConstraints() { return null; }
        public List<VMTaskFitnessCalculator> getSoftConstraints() { return null; }
        public void setAssignedResources(AssignedResources resources) {}
        public AssignedResources getAssignedResources() { return null; }
    }

    public static void main(String[] args) {
        List<Row> rows = new ArrayList<>();
        for (var input = new Scanner(System.in); input.hasNextLine(); ) {
            String[] words = input.nextLine().split(" ");
            rows.add(new Row(words[0], words[1], words[2], Arrays.stream(words, 3, 7).mapToDouble(Double::parseDouble).toArray()));
        }
        boolean firstFit = args[1].equals("first");
        rate(rows, firstFit, 2);
        System.out.println(rate(rows, firstFit, Double.parseDouble(args[0])));
    }

    static double rate(List<Row> rows, boolean firstFit, double seconds) {
        Map<String, double[]> free = new LinkedHashMap<>();
        Map<String, ResAllocs> ceilings = new HashMap<>();
        List<Request> requests = new ArrayList<>();
        Map<String, double[]> shapes = new HashMap<>();
        for (Row row : rows) {
            double[] amounts = row.amounts();
            if (row.kind().equals("host")) {
                free.put(row.name(), amounts.clone());
            } else if (row.kind().equals("quota")) {
                ceilings.put(row.group(), new ResAllocsBuilder(row.group()).withCores(amounts[0]).withMemory(amounts[1]).build());
            } else {
                requests.add(new Request(row.name(), row.group(), amounts));
                shapes.put(Arrays.toString(amounts), amounts);
            }
        }
        TaskScheduler scheduler = new TaskScheduler.Builder()
                .withInitialResAllocs(ceilings)
                .withFitnessCalculator(BinPackingFitnessCalculators.cpuMemBinPacker)
                .withFitnessGoodEnoughFunction(fitness -> firstFit)
                .withLeaseOfferExpirySecs(Integer.MAX_VALUE / 1000)
                .withLeaseRejectAction(lease -> {})
                .build();

        // Fenzo uses up a host's lease when it places on it, so what is left is offered again, if any shape fits it.
        Collection<String> toOffer = free.keySet();
        long started = System.nanoTime();
        int placed = 0;
        for (int next = 0; next < requests.size() && System.nanoTime() - started < seconds * 1e9; next += TASKS_PER_CALL) {
            List<VirtualMachineLease> leases = new ArrayList<>();
            for (String host : toOffer) {
                double[] left = free.get(host);
                if (shapes.values().stream().anyMatch(asks -> IntStream.range(0, 4).allMatch(i -> asks[i] <= left[i]))) {
                    leases.add(new Lease(host + "@" + next, host, left.clone(), System.currentTimeMillis()));
                }
            }
            var result = scheduler.scheduleOnce(requests.subList(next, Math.min(next + TASKS_PER_CALL, requests.size())), leases);
            if (!result.getExceptions().isEmpty()) throw new IllegalStateException(result.getExceptions().get(0));
            for (VMAssignmentResult host : result.getResultMap().values()) {
                for (TaskAssignmentResult task : host.getTasksAssigned()) {
                    scheduler.getTaskAssigner().call(task.getRequest(), host.getHostname());
                    for (int i = 0; i < 4; i++) free.get(host.getHostname())[i] -= ((Request) task.getRequest()).asks()[i];
                    placed++;
                }
            }
            toOffer = List.copyOf(result.getResultMap().keySet());
        }
        double taken = (System.nanoTime() - started) / 1e9;
        scheduler.shutdown();
        return placed / taken;
    }
}
