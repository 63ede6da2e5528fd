import com.zaxxer.hikari.HikariDataSource;
import java.sql.Connection;
import java.sql.SQLException;

/** HikariCP for benchmarks/drain.ts, which says what it prints. It runs until its input ends. */
public class WithHikari {
  static volatile boolean running = true;

  public static void main(String[] args) throws Exception {
    int users = Integer.parseInt(args[1]);
    double pauseMs = Double.parseDouble(args[2]);
    try (HikariDataSource pool = new HikariDataSource()) {
      pool.setJdbcUrl("jdbc:postgresql://127.0.0.1:" + args[0] + "/postgres?user=postgres");
      pool.setMaximumPoolSize(users);
      pool.setAutoCommit(false);
      Thread[] threads = new Thread[users];
      for (int at = 0; at < users; at++) (threads[at] = new Thread(() -> use(pool, pauseMs))).start();
      System.in.readAllBytes();
      running = false;
      for (Thread thread : threads) thread.join();
    }
  }

  static void use(HikariDataSource pool, double pauseMs) {
    while (running) {
      String stage = "failed";
      try (Connection connection = pool.getConnection()) {
        connection.createStatement().execute("SELECT 1");
        stage = "cut";
        connection.createStatement().execute("SELECT pg_sleep(0.005)");
        connection.commit();
        System.out.println("committed");
      } catch (SQLException error) {
        System.out.println(stage + " " + error.getSQLState() + " " + error.getMessage().split("\n")[0]);
      }
      java.util.concurrent.locks.LockSupport.parkNanos((long) (2e6 * pauseMs * Math.random()));
    }
  }
}
