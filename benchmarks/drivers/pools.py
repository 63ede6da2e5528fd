"""A driver's pool for benchmarks/drain.ts, which says what it prints. It runs until its input ends."""

import asyncio
import random
import sys
import threading
import time

driver, port, users, pause = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]) / 1000
stopped = threading.Event()
threading.Thread(target=lambda: (sys.stdin.read(), stopped.set()), daemon=True).start()


def say(*words):
    sys.stdout.write(" ".join(" ".join(map(str, words)).split()) + "\n")
    sys.stdout.flush()


def with_sqlalchemy():
    import sqlalchemy

    engine = sqlalchemy.create_engine(f"postgresql://postgres@127.0.0.1:{port}/postgres", pool_size=users)

    def user():
        while not stopped.is_set():
            stage = "failed"
            try:
                with engine.begin() as connection:
                    connection.execute(sqlalchemy.text("SELECT 1"))
                    stage = "cut"
                    connection.execute(sqlalchemy.text("SELECT pg_sleep(0.005)"))
                say("committed")
            except Exception as error:
                say(stage, type(error).__name__, str(error).splitlines()[0])
            time.sleep(2 * pause * random.random())

    threads = [threading.Thread(target=user) for _ in range(users)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


async def with_asyncpg():
    import asyncpg

    pool = await asyncpg.create_pool(host="127.0.0.1", port=port, user="postgres", min_size=users, max_size=users)

    async def user():
        while not stopped.is_set():
            stage = "failed"
            try:
                async with pool.acquire() as connection:
                    async with connection.transaction():
                        stage = "cut"
                        await connection.execute("SELECT pg_sleep(0.005)")
                    say("committed")
                    # The pool resets the connection as it takes it back.
                    stage = "failed"
            except Exception as error:
                say(stage, type(error).__name__, error)
            await asyncio.sleep(2 * pause * random.random())

    await asyncio.gather(*(user() for _ in range(users)))
    pool.terminate()


with_sqlalchemy() if driver == "sqlalchemy" else asyncio.run(with_asyncpg())
