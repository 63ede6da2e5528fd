/*
 * The native transport: descriptors, polling and OpenSSL, with no knowledge of what the bytes mean.
 * src/daemon/net/native/addon.ts describes each function that JavaScript can call.
 */

#ifndef PGTETHER_ADDON_H
#define PGTETHER_ADDON_H

#define NAPI_VERSION 8

#include <node_api.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <uv.h>

/* What a call returns that would have had to wait. */
#define AGAIN (-1)
#define MAX_ARGUMENTS 6
/* Beside UV_READABLE: the socket is to be read before JavaScript is told of it. */
#define READ_AHEAD 4

typedef struct Poller Poller;

/* A member of a circular list. It points to itself while it is in none. */
typedef struct Link {
  struct Link *previous, *next;
} Link;

typedef struct {
  SSL *ssl;
  /* Whether a read may succeed although the descriptor has nothing more. */
  bool buffered;
  /* Whether reading cannot go on until the descriptor takes a write. */
  bool read_must_write;
  /* How many more times the current call may read the descriptor. */
  int reads_left;
  /* After a failure, one of these is set, and `ssl` is not used again. */
  unsigned long error;
  int system_error;
} Tls;

typedef struct {
  /* Its place among those that are ready. It comes first, so that the link leads to the socket. */
  Link link;
  uv_poll_t poll;
  Poller *poller;
  int fd;
  /* Sets of UV_READABLE and UV_WRITABLE: what JavaScript waits for, what libuv does, and what has happened. */
  int wanted, polled, ready;
  bool reads_ahead;
  /* The first failure of a read or write. The kernel tells it only once, and perhaps to a call that cannot throw. */
  int error;
  Tls tls;
} Socket;

/* These two lie in an Int32Array. */
typedef struct {
  /* `length` is what reading ahead returned, or AGAIN. */
  int32_t fd, events, length;
} Event;

typedef struct {
  /* It begins in `output` where the one before it ends. */
  int32_t fd, end;
} Write;

/* Memory that is shared with JavaScript, and what keeps it alive. */
typedef struct {
  void *data;
  size_t size;
  napi_ref reference;
} Shared;

/* Each thread has its own, and they share nothing. */
struct Poller {
  napi_env env;
  uv_loop_t *loop;
  uv_check_t check;
  /* Active while a socket is ready without the kernel's knowing, which keeps the loop from sleeping. */
  uv_idle_t idle;
  napi_async_context context;
  napi_async_cleanup_hook_handle cleanup;
  /* Those of libuv's handles that have yet to close. The last frees the poller. */
  size_t handles;

  /* By descriptor. */
  Socket **sockets;
  size_t capacity;
  Link ready;
  size_t reported;
  /* A descriptor that is held in order to be given up when there are no others, or -1. */
  int spare;

  /* The first chunk of `input` is for reads that JavaScript asks for, and the others are for reading ahead. */
  Shared input, events, output, writes;
  size_t chunk_size;
  napi_ref callback;
};

/* One call from JavaScript. */
typedef struct {
  napi_env env;
  Poller *poller;
  napi_value arguments[MAX_ARGUMENTS];
  /* That of the first argument, for a function that takes one. */
  Socket *socket;
} Call;

/* Returns NULL for undefined, or after throwing. */
typedef napi_value Function(Call *call);

/* addon.c */
int int_argument(Call *call, int index);
bool bool_argument(Call *call, int index);
bool bytes_argument(Call *call, int index, char **bytes, size_t *size);
napi_value int_value(Call *call, int number);
napi_value bool_value(Call *call, bool truth);
void set_text(Call *call, napi_value object, const char *name, const char *text);
napi_value throw_system_error(Call *call, const char *action, int error);

/* poller.c */
Poller *poller_create(napi_env env);
void poller_review(Socket *socket);
Function poller_start, poller_open, poller_watch, poller_close;

/* socket.c */
int socket_receive(Socket *socket, char *chunk);
Function socket_listen, socket_accept, socket_connect, socket_connected, socket_duplicate, socket_tune;
Function socket_address, socket_peer_user, socket_read, socket_write, socket_write_batch, socket_shutdown;

/* tls.c */
napi_value tls_read(Call *call);
napi_value tls_write(Call *call, const char *bytes, int size);
void tls_shutdown(Tls *tls);
Function tls_create_context, tls_start, tls_handshake, tls_session;

#endif
