# make [PG_CONFIG=/path/to/pg_config] [install | clean]

MODULE_big = pgtether
PGFILEDESC = "pgtether - session state in ReadyForQuery"
OBJS = \
	cursors.o \
	hooks.o \
	irreversible.o \
	listen.o \
	locks.o \
	message.o \
	pairs.o \
	pgtether.o \
	sequences.o \
	settings.o \
	statements.o \
	temp.o \
	twophase.o \
	variables.o \
	wal.o

# The public header is installed as extension/pgtether/pgtether.h.
MODULEDIR = extension
HEADERS = pgtether.h

include pgxs.mk

$(OBJS): internal.h
