"""Each client writes its balance, and then reads it back in read-only requests. It prints its reads, and the stale ones."""

import os
from concurrent.futures import ThreadPoolExecutor

from crowd import ROUNDS, main, workload

READS_PER_WRITE = 5


@workload
def sqlalchemy():
    """A session begins a transaction at its first statement, and rolls it back when it is closed."""
    from sqlalchemy import Column, Integer, create_engine, update
    from sqlalchemy.orm import Session, declarative_base

    class Account(declarative_base()):
        __tablename__ = "account"
        id = Column(Integer, primary_key=True)
        balance = Column(Integer)

    engine = create_engine("postgresql://")

    def write(me, balance):
        with Session(engine) as session:
            session.execute(update(Account).where(Account.id == me).values(balance=balance))
            session.commit()

    def read(me):
        with Session(engine) as session:
            return session.get(Account, me).balance

    return write, read


@workload
def django():
    """ATOMIC_REQUESTS wraps each view in atomic(), and each request has a connection of its own."""
    from django import setup
    from django.conf import settings

    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}})
    setup()
    from django.db import connection, models, transaction

    class Account(models.Model):
        id = models.IntegerField(primary_key=True)
        balance = models.IntegerField()

        class Meta:
            app_label = "shop"
            db_table = "account"

    def request(view):
        def serve(*arguments):
            try:
                return transaction.atomic(view)(*arguments)
            finally:
                connection.close()

        return serve

    @request
    def write(me, balance):
        Account.objects.filter(pk=me).update(balance=balance)

    @request
    def read(me):
        with transaction.atomic():
            return Account.objects.get(pk=me).balance

    return write, read


def run(framework, clients):
    write, read = framework()

    def client(me):
        stale = []
        for balance in range(1, ROUNDS + 1):
            write(me, balance)
            stale += [read(me) != balance for _ in range(READS_PER_WRITE)]
        return f"{len(stale)} {sum(stale)}"

    with ThreadPoolExecutor(clients) as threads:
        return list(threads.map(client, range(clients)))


main(run)
