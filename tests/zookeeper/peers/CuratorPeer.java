import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessReadWriteLock;
import org.apache.curator.framework.recipes.locks.Revoker;
import org.apache.curator.retry.RetryForever;

/**
 * Curator's locks, driven by lines of "CONTENDER VERB ARGUMENT..." on standard input. A finished
 * order is reported as "CONTENDER VERB". Each contender has a thread, since a thread owns a lock.
 */
public final class CuratorPeer {
    private final ExecutorService thread = Executors.newSingleThreadExecutor();
    private final CuratorFramework client;
    private final String name;
    private InterProcessReadWriteLock pair;
    private InterProcessMutex lock;

    private CuratorPeer(CuratorFramework client, String name) {
        this.client = client;
        this.name = name;
    }

    public static void main(String[] arguments) throws Exception {
        CuratorFramework client =
                CuratorFrameworkFactory.newClient(arguments[0], 120_000, 60_000, new RetryForever(100));
        client.start();
        Map<String, CuratorPeer> contenders = new HashMap<>();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] order = line.split(" ");
            CuratorPeer contender = contenders.computeIfAbsent(order[0], name -> new CuratorPeer(client, name));
            contender.thread.execute(() -> contender.obeyOrExit(order));
        }
        System.exit(0);
    }

    private void obeyOrExit(String[] order) {
        try {
            obey(order);
            System.out.println(name + " " + order[1]);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private void obey(String[] order) throws Exception {
        switch (order[1]) {
            case "acquire":
                choose(order[2], order[3]);
                lock.makeRevocable(revoked -> System.out.println(name + " revoked"));
                lock.acquire();
                break;
            case "release":
                lock.release();
                break;
            case "downgrade":
                pair.readLock().acquire();
                lock.release();
                lock = pair.readLock();
                break;
            case "revoke":
                Revoker.attemptRevoke(client, order[2]);
                break;
            case "count":
                choose(order[2], order[3]);
                count(Path.of(order[4]), Integer.parseInt(order[5]));
                break;
            default:
                throw new IllegalArgumentException(order[1]);
        }
    }

    private void choose(String kind, String path) {
        if (kind.equals("mutex")) {
            lock = new InterProcessMutex(client, path);
        } else {
            pair = new InterProcessReadWriteLock(client, path);
            lock = kind.equals("read") ? pair.readLock() : pair.writeLock();
        }
    }

    /** Adds to the number in a file, slowly enough that a second holder would lose a count. */
    private void count(Path file, int times) throws Exception {
        for (int i = 0; i < times; i++) {
            lock.acquire();
            int seen = Integer.parseInt(Files.readString(file));
            Thread.sleep(1);
            Files.writeString(file, Integer.toString(seen + 1));
            lock.release();
        }
    }
}
