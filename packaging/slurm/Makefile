# Builds the SPANK plugin. It must be built again for each major release of Slurm.
PLUGINDIR ?= /usr/local/lib/slurm
CFLAGS ?= -O2

spank_stepmgr.so: spank_stepmgr.c
	$(CC) $(CPPFLAGS) $(CFLAGS) -std=gnu11 -Wall -Wextra -Werror -fPIC -shared $(LDFLAGS) -o $@ $<

.PHONY: install
install: spank_stepmgr.so
	install -D -m 644 -t "$(DESTDIR)$(PLUGINDIR)" $<
