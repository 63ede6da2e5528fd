# make [PG_CONFIG=/path/to/pg_config] [install | clean]

MODULE_big = pgtether_example
PGFILEDESC = "pgtether_example - adds pairs to a rich ReadyForQuery"
OBJS = pgtether_example.o

include ../pgxs.mk
