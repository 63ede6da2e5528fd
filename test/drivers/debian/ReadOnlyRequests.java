import java.sql.*;
import java.util.stream.IntStream;

/** As read_only_requests.py, with autocommit off, which is how Spring and Hibernate run a transaction. */
public class ReadOnlyRequests {
  static final int WRITES = 12;
  static final int READS_PER_WRITE = 5;

  static String serve(int me) {
    var env = System.getenv();
    var url = "jdbc:postgresql://" + env.get("PGHOST") + ":" + env.get("PGPORT") + "/" + env.get("PGDATABASE");
    int stale = 0;
    try (var db = DriverManager.getConnection(url, env.get("PGUSER"), "")) {
      db.setAutoCommit(false);
      for (int balance = 1; balance <= WRITES; balance++) {
        try (var write = db.prepareStatement("UPDATE account SET balance = ? WHERE id = ?")) {
          write.setInt(1, balance);
          write.setInt(2, me);
          write.executeUpdate();
        }
        db.commit();
        for (int n = 0; n < READS_PER_WRITE; n++) {
          try (var read = db.prepareStatement("SELECT balance FROM account WHERE id = ?")) {
            read.setInt(1, me);
            var rows = read.executeQuery();
            if (!rows.next() || rows.getInt(1) != balance) stale++;
          }
          db.commit();
        }
      }
    } catch (SQLException error) {
      throw new RuntimeException(error);
    }
    return WRITES * READS_PER_WRITE + " " + stale;
  }

  public static void main(String[] args) {
    IntStream.range(0, Integer.parseInt(args[0])).parallel().mapToObj(ReadOnlyRequests::serve).forEachOrdered(System.out::println);
  }
}
