/* The table of functions, and the passing of values. */

#include "addon.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <stdio.h>

int int_argument(Call *call, int index) {
  int32_t number = -1;
  napi_get_value_int32(call->env, call->arguments[index], &number);
  return number;
}

bool bool_argument(Call *call, int index) {
  bool truth = false;
  napi_get_value_bool(call->env, call->arguments[index], &truth);
  return truth;
}

/* Returns false unless the argument is a Buffer. */
bool bytes_argument(Call *call, int index, char **bytes, size_t *size) {
  bool is_buffer = false;
  napi_is_buffer(call->env, call->arguments[index], &is_buffer);
  return is_buffer && napi_get_buffer_info(call->env, call->arguments[index], (void **)bytes, size) == napi_ok;
}

napi_value int_value(Call *call, int number) {
  napi_value value = NULL;
  napi_create_int32(call->env, number, &value);
  return value;
}

napi_value bool_value(Call *call, bool truth) {
  napi_value value = NULL;
  napi_get_boolean(call->env, truth, &value);
  return value;
}

/* Sets nothing if `text` is NULL. */
void set_text(Call *call, napi_value object, const char *name, const char *text) {
  napi_value value;
  if (text != NULL && napi_create_string_utf8(call->env, text, NAPI_AUTO_LENGTH, &value) == napi_ok)
    napi_set_named_property(call->env, object, name, value);
}

/* Worded as Node words its own: "read ECONNRESET". */
napi_value throw_system_error(Call *call, const char *action, int error) {
  char code[64], message[128];
  uv_err_name_r(uv_translate_sys_error(error), code, sizeof code);
  snprintf(message, sizeof message, "%s %s", action, code);
  napi_throw_error(call->env, code, message);
  return NULL;
}

static napi_value invoke(napi_env env, napi_callback_info info, Function *function, bool takes_socket) {
  Call call = {.env = env};
  size_t count = MAX_ARGUMENTS;
  if (napi_get_cb_info(env, info, &count, call.arguments, NULL, (void **)&call.poller) != napi_ok) return NULL;
  if (takes_socket) {
    size_t fd = (size_t)int_argument(&call, 0);
    if (fd < call.poller->capacity) call.socket = call.poller->sockets[fd];
    if (call.socket == NULL) return throw_system_error(&call, "socket", EBADF);
  }
  return function(&call);
}

/* Each one's name in JavaScript, and whether its first argument is a descriptor that `open` has been given. */
#define FUNCTIONS(X)                          \
  X(start, poller_start, false)               \
  X(open, poller_open, false)                 \
  X(watch, poller_watch, true)                \
  X(close, poller_close, true)                \
  X(listen, socket_listen, false)             \
  X(accept, socket_accept, true)              \
  X(connect, socket_connect, false)           \
  X(connected, socket_connected, true)        \
  X(duplicate, socket_duplicate, false)       \
  X(tune, socket_tune, true)                  \
  X(address, socket_address, true)            \
  X(peerUser, socket_peer_user, true)         \
  X(read, socket_read, true)                  \
  X(write, socket_write, true)                \
  X(writeBatch, socket_write_batch, false)    \
  X(shutdown, socket_shutdown, true)          \
  X(createContext, tls_create_context, false) \
  X(startTls, tls_start, true)                \
  X(handshake, tls_handshake, true)           \
  X(session, tls_session, true)

#define DEFINE(name, function, takes_socket)                             \
  static napi_value call_##name(napi_env env, napi_callback_info info) { \
    return invoke(env, info, function, takes_socket);                    \
  }
FUNCTIONS(DEFINE)

NAPI_MODULE_INIT() {
  /* Node-API is stable across versions of Node. These two libraries are so only within a major version. */
  if (OPENSSL_version_major() != OPENSSL_VERSION_MAJOR || uv_version() >> 16 != UV_VERSION_MAJOR) {
    napi_throw_error(env, NULL, "it was built for another version of Node");
    return NULL;
  }
  Poller *poller = poller_create(env);
  if (poller == NULL) {
    napi_throw_error(env, NULL, "out of memory");
    return NULL;
  }
#define DESCRIBE(name, function, takes_socket) {#name, NULL, call_##name, NULL, NULL, NULL, napi_enumerable, poller},
  napi_property_descriptor functions[] = {FUNCTIONS(DESCRIBE)};
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
