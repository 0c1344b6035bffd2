import java.nio.charset.StandardCharsets;
import java.util.HashSet;
import java.util.Set;
import org.apache.zookeeper.KeeperException;
import org.apache.zookeeper.data.Stat;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.ServerCnxnFactory;
import org.apache.zookeeper.server.ServerConfig;
import org.apache.zookeeper.server.ZooKeeperServer;

/**
 * A ZooKeeper whose counters can be wound forward. The data "NUMBER PATH" in a node /wind-ANYTHING
 * sets the counter of PATH.
 */
public final class WornServer {
    private WornServer() {}

    public static void main(String[] arguments) throws Exception {
        ServerConfig config = new ServerConfig();
        config.parse(arguments[0]);
        ZooKeeperServer server =
                new ZooKeeperServer(config.getDataDir(), config.getDataLogDir(), config.getTickTime());
        server.setMaxSessionTimeout(config.getMaxSessionTimeout());
        ServerCnxnFactory.createFactory(config.getClientPortAddress(), 0).startup(server);
        DataTree tree = server.getZKDatabase().getDataTree();
        Set<String> done = new HashSet<>();
        while (true) {
            for (String child : tree.getChildren("/", null, null)) {
                if (child.startsWith("wind-") && done.add(child)) {
                    wind(tree, "/" + child);
                }
            }
            Thread.sleep(20);
        }
    }

    private static void wind(DataTree tree, String request) throws KeeperException {
        Stat stat = new Stat();
        String[] words = new String(tree.getData(request, stat, null), StandardCharsets.UTF_8).split(" ");
        tree.setCversionPzxid(words[1], Integer.parseInt(words[0]), stat.getCzxid());
    }
}
