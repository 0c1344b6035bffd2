import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Curator's InterProcessMutex, a thread for each contender. driver.rs describes the protocol. */
public final class CuratorDriver {
    private final List<CuratorFramework> clients = new ArrayList<>();
    private final List<Thread> threads = new ArrayList<>();
    private final ConcurrentLinkedQueue<long[]> grants = new ConcurrentLinkedQueue<>();
    private volatile CountDownLatch running;
    private volatile boolean finishing;
    private volatile long workMillis;
    private volatile long restMillis;

    private static final class NumberedMutex extends InterProcessMutex {
        NumberedMutex(CuratorFramework client, String path) {
            super(client, path);
        }

        long ticket() {
            String path = getLockPath();
            return Long.parseLong(path.substring(path.length() - 10));
        }
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        CuratorDriver driver = new CuratorDriver();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            driver.obey(line.split("\t"));
        }
        System.exit(0);
    }

    private void obey(String[] words) throws InterruptedException {
        switch (words[0]) {
            case "open" -> open(words);
            case "go" -> running.countDown();
            case "pause" -> running = new CountDownLatch(1);
            case "pace" -> pace(Long.parseLong(words[1]), Long.parseLong(words[2]));
            case "finish" -> finishing = true;
            case "close" -> close();
            default -> throw new IllegalArgumentException(words[0]);
        }
        StringBuilder reply = new StringBuilder();
        for (int left = grants.size(); left > 0; left--) {
            for (long field : grants.remove()) {
                reply.append(field).append(' ');
            }
            reply.append('\n');
        }
        System.out.println(reply.append("ok"));
    }

    private void open(String[] words) throws InterruptedException {
        int sessions = Integer.parseInt(words[3]);
        int contenders = Integer.parseInt(words[4]);
        int first = Integer.parseInt(words[5]);
        int ttlMillis = 1000 * Integer.parseInt(words[6]);
        running = new CountDownLatch(1);
        finishing = false;
        pace(0, 0);
        for (int i = 0; i < sessions; i++) {
            CuratorFramework client =
                    CuratorFrameworkFactory.newClient(words[1], ttlMillis, ttlMillis, new RetryNTimes(3, 100));
            client.start();
            clients.add(client);
        }
        for (CuratorFramework client : clients) {
            client.blockUntilConnected();
        }
        for (int i = 0; i < contenders; i++) {
            NumberedMutex mutex = new NumberedMutex(clients.get(i % sessions), words[2]);
            int contender = first + i;
            start(() -> contend(contender, mutex));
        }
    }

    private void pace(long work, long rest) {
        workMillis = work;
        restMillis = rest;
    }

    private void contend(int contender, NumberedMutex mutex) {
        try {
            do {
                long asked = System.nanoTime();
                mutex.acquire();
                long granted = System.nanoTime();
                running.await();
                if (workMillis > 0) {
                    Thread.sleep(workMillis);
                }
                grants.add(new long[] {contender, asked, granted, System.nanoTime(), mutex.ticket()});
                mutex.release();
                if (restMillis > 0) {
                    Thread.sleep(ThreadLocalRandom.current().nextLong(restMillis + 1));
                }
            } while (!finishing);
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }

    private void close() throws InterruptedException {
        joinAll();
        // Side by side, since each close sleeps for a tenth of a second.
        clients.forEach(client -> start(client::close));
        joinAll();
        clients.clear();
    }

    private void start(Runnable work) {
        Thread thread = new Thread(work);
        thread.start();
        threads.add(thread);
    }

    private void joinAll() throws InterruptedException {
        for (Thread thread : threads) {
            thread.join();
        }
        threads.clear();
    }
}
