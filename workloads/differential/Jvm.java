// Compiled code, faults, garbage collection, children and timed waits in the JVM. The output does not depend on timing.

import java.nio.channels.Selector;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

public class Jvm {
    /** Allocates, and now and then reads through null, which the JVM notices by SIGSEGV. */
    static long compute() {
        long sum = 0;
        for (int number = 0; number < 2_000_000; number++) {
            String text = number % 50_000 == 0 ? null : Integer.toString(number);
            try {
                sum = sum * 31 + text.hashCode();
            } catch (NullPointerException exception) {
                sum++;
            }
        }
        return sum;
    }

    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    static String overflow() {
        try {
            return "returned " + descend(0);
        } catch (StackOverflowError error) {
            return "overflowed";
        }
    }

    static String timedWaits() throws Exception {
        try (Selector selector = Selector.open()) {
            return selector.select(100) + " " + new LinkedBlockingQueue<String>().poll(100, TimeUnit.MILLISECONDS);
        }
    }

    static String child(String script) throws Exception {
        Process process = new ProcessBuilder("sh", "-c", script).start();
        return new String(process.getInputStream().readAllBytes()).trim() + " " + process.waitFor();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (int rounds = Integer.parseInt(arguments[0]); rounds > 0; rounds--) {
            List<Callable<Object>> tasks = new ArrayList<>(List.of(Jvm::timedWaits, Jvm::compute, Jvm::compute, Jvm::overflow));
            tasks.add(() -> child("echo child; exit 5"));
            tasks.add(() -> child("kill -TERM $$"));
            for (Future<Object> result : pool.invokeAll(tasks)) {
                System.out.println(result.get());
            }
            System.gc();
        }
        System.exit(3);
    }
}
