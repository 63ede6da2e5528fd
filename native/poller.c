/*
 * Gathers the sockets that are ready during a turn of the event loop, and names them all in one call into JavaScript.
 *
 * Those that it has asked for are read first, as long as there are chunks to read into. A system call leaves little in the
 * processor's caches, so it is cheaper to make them all, and then to run JavaScript without a break.
 */

#include "addon.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void link_init(Link *link) {
  link->previous = link->next = link;
}

static bool link_alone(const Link *link) {
  return link->next == link;
}

static void link_remove(Link *link) {
  link->previous->next = link->next;
  link->next->previous = link->previous;
  link_init(link);
}

static void mark_ready(Socket *socket, int events) {
  Link *list = &socket->poller->ready, *link = &socket->link;
  socket->ready |= events;
  if (!link_alone(link)) return;
  link->previous = list->previous;
  link->next = list;
  list->previous->next = link;
  list->previous = link;
}

static void call_javascript(Poller *poller, size_t count) {
  napi_env env = poller->env;
  napi_handle_scope scope;
  napi_value receiver, callback, argument, error;
  if (napi_open_handle_scope(env, &scope) != napi_ok) return;
  napi_get_reference_value(env, poller->callback, &callback);
  napi_get_global(env, &receiver);
  napi_create_uint32(env, (uint32_t)count, &argument);
  if (napi_make_callback(env, poller->context, receiver, callback, 1, &argument, NULL) == napi_pending_exception &&
      napi_get_and_clear_last_exception(env, &error) == napi_ok)
    napi_fatal_exception(env, error);
  napi_close_handle_scope(env, scope);
}

static void on_idle(uv_idle_t *idle) {
  (void)idle;
}

static size_t max_events(const Poller *poller) {
  return poller->events.size / sizeof(Event);
}

static void dispatch(Poller *poller) {
  Event *events = poller->events.data;
  size_t count = 0, used = poller->chunk_size;
  poller->reported = 0;
  while (!link_alone(&poller->ready) && count < max_events(poller)) {
    Socket *socket = (Socket *)poller->ready.next;
    bool reads = socket->reads_ahead && (socket->ready & socket->wanted & UV_READABLE) &&
                 used + poller->chunk_size <= poller->input.size;
    int length = reads ? socket_receive(socket, (char *)poller->input.data + used) : AGAIN;
    if (length != AGAIN) used += poller->chunk_size;
    events[count++] = (Event){socket->fd, socket->ready, length};
    socket->ready = 0;
    link_remove(&socket->link);
  }
  if (count > 0) call_javascript(poller, count);
  if (link_alone(&poller->ready))
    uv_idle_stop(&poller->idle);
  else
    uv_idle_start(&poller->idle, on_idle);
}

static void on_check(uv_check_t *check) {
  dispatch(check->data);
}

static void on_poll(uv_poll_t *poll, int status, int events) {
  Socket *socket = poll->data;
  Poller *poller = socket->poller;
  if (status < 0) {
    /* libuv has stopped polling. What came before the error can still be read, and then the error itself. */
    events = socket->polled;
    socket->polled = 0;
    poller_review(socket);
  }
  if (socket->tls.read_must_write && (events & UV_WRITABLE)) events |= UV_READABLE;
  mark_ready(socket, events);
  /* With so many, libuv polls again at once, and would hear of the same ones. */
  if (++poller->reported == max_events(poller)) dispatch(poller);
}

/* To be called when what the socket waits for may have changed. */
void poller_review(Socket *socket) {
  int events = socket->wanted;
  if ((events & UV_READABLE) && socket->tls.buffered) {
    mark_ready(socket, UV_READABLE);
    uv_idle_start(&socket->poller->idle, on_idle);
  }
  if ((events & UV_READABLE) && socket->tls.read_must_write) events = UV_WRITABLE;
  if (events == socket->polled) return;
  socket->polled = events;
  if (events == 0)
    uv_poll_stop(&socket->poll);
  else
    uv_poll_start(&socket->poll, events, on_poll);
}

static void release(Poller *poller) {
  if (--poller->handles > 0) return;
  napi_remove_async_cleanup_hook(poller->cleanup);
  if (poller->spare >= 0) close(poller->spare);
  free(poller->sockets);
  free(poller);
}

static void on_handle_closed(uv_handle_t *handle) {
  release(handle->data);
}

static void on_socket_closed(uv_handle_t *handle) {
  Socket *socket = handle->data;
  release(socket->poller);
  free(socket);
}

static void close_socket(Socket *socket) {
  socket->poller->sockets[socket->fd] = NULL;
  link_remove(&socket->link);
  uv_close((uv_handle_t *)&socket->poll, on_socket_closed);
  SSL_free(socket->tls.ssl);
  close(socket->fd);
}

/* The thread is ending, perhaps by force. Its peers must see their connections close. */
static void on_cleanup(napi_async_cleanup_hook_handle handle, void *data) {
  Poller *poller = data;
  (void)handle;
  for (size_t fd = 0; fd < poller->capacity; fd++)
    if (poller->sockets[fd] != NULL) close_socket(poller->sockets[fd]);
  Shared *shared[] = {&poller->input, &poller->events, &poller->output, &poller->writes};
  for (size_t at = 0; at < sizeof shared / sizeof *shared; at++)
    if (shared[at]->reference != NULL) napi_delete_reference(poller->env, shared[at]->reference);
  if (poller->callback != NULL) {
    napi_delete_reference(poller->env, poller->callback);
    napi_async_destroy(poller->env, poller->context);
  }
  uv_close((uv_handle_t *)&poller->check, on_handle_closed);
  uv_close((uv_handle_t *)&poller->idle, on_handle_closed);
}

Poller *poller_create(napi_env env) {
  Poller *poller = calloc(1, sizeof *poller);
  if (poller == NULL) return NULL;
  poller->env = env;
  poller->spare = -1;
  link_init(&poller->ready);
  napi_get_uv_event_loop(env, &poller->loop);
  uv_check_init(poller->loop, &poller->check);
  uv_idle_init(poller->loop, &poller->idle);
  poller->check.data = poller->idle.data = poller;
  poller->handles = 2;
  uv_unref((uv_handle_t *)&poller->check);
  napi_add_async_cleanup_hook(env, on_cleanup, poller, &poller->cleanup);
  return poller;
}

static bool share(Call *call, int index, Shared *shared) {
  napi_value buffer = call->arguments[index];
  return shared->reference == NULL && napi_get_arraybuffer_info(call->env, buffer, &shared->data, &shared->size) == napi_ok &&
         napi_create_reference(call->env, buffer, 1, &shared->reference) == napi_ok;
}

napi_value poller_start(Call *call) {
  Poller *poller = call->poller;
  napi_env env = call->env;
  napi_value name, callback = call->arguments[5];
  int chunk_size = int_argument(call, 4);
  if (!share(call, 0, &poller->input) || !share(call, 1, &poller->events) || !share(call, 2, &poller->output) ||
      !share(call, 3, &poller->writes) || chunk_size <= 0 || (size_t)chunk_size > poller->input.size)
    return throw_system_error(call, "start", EINVAL);
  poller->chunk_size = (size_t)chunk_size;
  napi_create_reference(env, callback, 1, &poller->callback);
  napi_create_string_utf8(env, "pgtether:transport", NAPI_AUTO_LENGTH, &name);
  napi_async_init(env, callback, name, &poller->context);
  /* The check that was started last runs first, so this one comes before setImmediate's. */
  uv_check_start(&poller->check, on_check);
  return NULL;
}

static bool make_room(Poller *poller, size_t fd) {
  if (fd < poller->capacity) return true;
  size_t capacity = 2 * fd + 1;
  Socket **sockets = realloc(poller->sockets, capacity * sizeof *sockets);
  if (sockets == NULL) return false;
  memset(sockets + poller->capacity, 0, (capacity - poller->capacity) * sizeof *sockets);
  poller->sockets = sockets;
  poller->capacity = capacity;
  return true;
}

napi_value poller_open(Call *call) {
  Poller *poller = call->poller;
  int fd = int_argument(call, 0);
  if (fd < 0 || ((size_t)fd < poller->capacity && poller->sockets[fd] != NULL))
    return throw_system_error(call, "open", EBADF);
  Socket *socket = make_room(poller, (size_t)fd) ? calloc(1, sizeof *socket) : NULL;
  int status = socket == NULL ? UV_ENOMEM : uv_poll_init(poller->loop, &socket->poll, fd);
  if (status < 0) {
    free(socket);
    close(fd);
    return throw_system_error(call, "open", -status);
  }
  link_init(&socket->link);
  socket->poll.data = socket;
  socket->poller = poller;
  socket->fd = fd;
  poller->sockets[fd] = socket;
  poller->handles++;
  return NULL;
}

napi_value poller_watch(Call *call) {
  int events = int_argument(call, 1);
  call->socket->wanted = events & (UV_READABLE | UV_WRITABLE);
  call->socket->reads_ahead = events & READ_AHEAD;
  poller_review(call->socket);
  return NULL;
}

napi_value poller_close(Call *call) {
  close_socket(call->socket);
  return NULL;
}
