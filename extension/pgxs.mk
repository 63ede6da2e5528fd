# PGXS, made to work with servers that were built on another machine.
# Set MODULE_big and OBJS, then include this file.

pgtether_dir := $(dir $(lastword $(MAKEFILE_LIST)))

PG_CONFIG ?= pg_config
PGXS := $(shell "$(PG_CONFIG)" --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error no PGXS found with "$(PG_CONFIG)": install the server's development files, or set PG_CONFIG)
endif

# compat/ is searched last, so it only fills in what the system lacks.
PG_CPPFLAGS += -I$(pgtether_dir) -idirafter $(pgtether_dir)compat
EXTRA_CLEAN += .built-for

# There are no SQL functions for the JIT to inline, so clang is not needed.
override with_llvm = no

include $(PGXS)

# PGXS names the compiler that built the server, which may not be installed.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
endif

# Ours may be older than that one, and not know all of its warnings.
accepts = $(shell $(CC) -Wall -Werror $(1) -E -x c /dev/null >/dev/null 2>&1 && echo yes)
warnings := $(filter -W%,$(CFLAGS))
ifeq ($(call accepts,$(warnings)),)
unknown_warnings := $(foreach flag,$(warnings),$(if $(call accepts,$(flag)),,$(flag)))
override CFLAGS := $(filter-out $(unknown_warnings),$(CFLAGS))
endif

# Objects fit one server only.  This file changes when the server does.
built_for = $(VERSION) $(includedir_server)
.built-for: FORCE
	@echo '$(built_for)' | cmp -s - $@ || echo '$(built_for)' > $@

$(OBJS): .built-for $(pgtether_dir)pgtether.h

.PHONY: FORCE
