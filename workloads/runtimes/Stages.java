// Two threads in lockstep, of which the one in `first` is the slower. The knobs and counts are those of shapes/knobs.h,
// and each round ends with the syscall `access`.

import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicIntegerArray;

public class Stages {
    static final AtomicIntegerArray faster = new AtomicIntegerArray(2);
    static final Phaser barrier = new Phaser(2);
    static volatile long[] counts = {0, 0};
    static volatile long sink;

    static long first(long steps) {
        long x = sink;
        for (long i = 0; i < steps; i++) x = x * x + 1;
        return x;
    }

    static long second(long steps) {
        long x = sink;
        for (long i = 0; i < steps; i++) x = x * x + 3;
        return x;
    }

    static void lead() {
        for (File root = new File("/"); root.canRead(); ) {
            sink = first(32000L * (100 - faster.get(0)));
            barrier.arriveAndAwaitAdvance();
            counts = new long[] {counts[0] + 1, System.nanoTime()};
        }
    }

    static void follow() {
        while (true) {
            sink = second(20000L * (100 - faster.get(1)));
            barrier.arriveAndAwaitAdvance();
        }
    }

    public static void main(String[] arguments) throws Exception {
        // Many short calls get both methods compiled for good.
        for (int i = 0; i < 30000; i++) sink = first(1000) + second(1000);
        new Thread(Stages::lead).start();
        new Thread(Stages::follow).start();
        System.out.println("ready");
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] knobs = line.split(" ");
            for (int i = 0; knobs.length == 2 && i < 2; i++) faster.set(i, Integer.parseInt(knobs[i]));
            long[] now = counts;
            System.out.println(now[0] + " " + now[1] + " 0");
        }
        System.exit(0);
    }
}
