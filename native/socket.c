/* The system calls. None waits, so none is interrupted, and Node ignores SIGPIPE. */

#include "addon.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#ifdef __APPLE__
#define TCP_KEEPIDLE TCP_KEEPALIVE
#endif

#define PASSWD_ENTRY_BYTES 16384
#define MAX_TURNED_AWAY 1024

typedef struct {
  union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
  };
  socklen_t size;
} Address;

/* The first two arguments: an IP address and a port, or a path and a negative number. */
static bool address_argument(Call *call, Address *address) {
  char text[sizeof address->local.sun_path + 1];
  size_t length;
  int port = int_argument(call, 1);
  memset(address, 0, sizeof *address);
  if (napi_get_value_string_utf8(call->env, call->arguments[0], NULL, 0, &length) != napi_ok ||
      length >= sizeof address->local.sun_path)
    return false;
  napi_get_value_string_utf8(call->env, call->arguments[0], text, sizeof text, NULL);
  if (port < 0) {
    address->local.sun_family = AF_UNIX;
    memcpy(address->local.sun_path, text, length);
    /* An abstract name has no terminator, and is as long as the address says. */
    address->size = text[0] == '\0' ? offsetof(struct sockaddr_un, sun_path) + length : sizeof address->local;
    return true;
  }
  bool v6 = strchr(text, ':') != NULL;
  address->size = v6 ? sizeof address->v6 : sizeof address->v4;
  return (v6 ? uv_ip6_addr(text, port, &address->v6) : uv_ip4_addr(text, port, &address->v4)) == 0;
}

#ifdef SOCK_CLOEXEC
static int new_socket(int family) {
  return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int accept_socket(int listener) {
  return accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}
#else
static int with_flags(int fd) {
  if (fd >= 0) {
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, O_NONBLOCK);
  }
  return fd;
}

static int new_socket(int family) {
  return with_flags(socket(family, SOCK_STREAM, 0));
}

static int accept_socket(int listener) {
  return with_flags(accept(listener, NULL, NULL));
}
#endif

static bool set_option(int fd, int level, int name, int value) {
  return setsockopt(fd, level, name, &value, sizeof value) == 0;
}

static napi_value give_up(Call *call, const char *action, int fd) {
  int error = errno;
  if (fd >= 0) close(fd);
  return throw_system_error(call, action, error);
}

napi_value socket_listen(Call *call) {
  Address address;
  if (!address_argument(call, &address)) return throw_system_error(call, "listen", EINVAL);
  int family = address.any.sa_family, fd = new_socket(family);
  if (fd < 0 || (family != AF_UNIX && !set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
      (family == AF_INET6 && !set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1)) ||
      (family != AF_UNIX && bool_argument(call, 3) && !set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
      bind(fd, &address.any, address.size) < 0 || listen(fd, int_argument(call, 2)) < 0)
    return give_up(call, "listen", fd);
  return int_value(call, fd);
}

static void take_spare(Poller *poller) {
  if (poller->spare < 0) poller->spare = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

/* As libuv does for Node's sockets. A client that is disconnected can try elsewhere, and one that waits cannot. */
static void turn_away(Poller *poller, int listener) {
  if (poller->spare >= 0) close(poller->spare);
  poller->spare = -1;
  for (int count = 0, fd; count < MAX_TURNED_AWAY && (fd = accept_socket(listener)) >= 0; count++) close(fd);
  take_spare(poller);
}

napi_value socket_accept(Call *call) {
  take_spare(call->poller);
  int fd = accept_socket(call->socket->fd), error = errno;
  if (fd >= 0) return int_value(call, fd);
  if (error == EAGAIN || error == ECONNABORTED) return int_value(call, AGAIN);
  if (error == EMFILE || error == ENFILE) turn_away(call->poller, call->socket->fd);
  return throw_system_error(call, "accept", error);
}

napi_value socket_connect(Call *call) {
  Address address;
  if (!address_argument(call, &address)) return throw_system_error(call, "connect", EINVAL);
  int fd = new_socket(address.any.sa_family);
  if (fd < 0 || (connect(fd, &address.any, address.size) < 0 && errno != EINPROGRESS))
    return give_up(call, "connect", fd);
  return int_value(call, fd);
}

napi_value socket_connected(Call *call) {
  Address peer = {.size = sizeof peer.local};
  int fd = call->socket->fd, error = 0;
  socklen_t size = sizeof error;
  if (getpeername(fd, &peer.any, &peer.size) == 0) return bool_value(call, true);
  if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0) error = errno;
  return error == 0 ? bool_value(call, false) : throw_system_error(call, "connect", error);
}

napi_value socket_duplicate(Call *call) {
  int fd = fcntl(int_argument(call, 0), F_DUPFD_CLOEXEC, 0);
  return fd < 0 ? throw_system_error(call, "dup", errno) : int_value(call, fd);
}

static bool set_unless_zero(Call *call, int name, int index) {
  int value = int_argument(call, index);
  return value == 0 || set_option(call->socket->fd, IPPROTO_TCP, name, value);
}

napi_value socket_tune(Call *call) {
  int fd = call->socket->fd;
  bool done = set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  if (bool_argument(call, 1))
    done = done && set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1) && set_unless_zero(call, TCP_KEEPIDLE, 2) &&
           set_unless_zero(call, TCP_KEEPINTVL, 3) && set_unless_zero(call, TCP_KEEPCNT, 4);
#ifdef TCP_USER_TIMEOUT
  done = done && set_unless_zero(call, TCP_USER_TIMEOUT, 5);
#endif
  return done ? NULL : throw_system_error(call, "setsockopt", errno);
}

napi_value socket_address(Call *call) {
  Address address = {.size = sizeof address.local};
  char host[INET6_ADDRSTRLEN];
  napi_value result;
  bool remote = bool_argument(call, 1);
  if ((remote ? getpeername : getsockname)(call->socket->fd, &address.any, &address.size) < 0)
    return remote ? NULL : throw_system_error(call, "getsockname", errno);
  if (uv_ip_name(&address.any, host, sizeof host) != 0 || napi_create_object(call->env, &result) != napi_ok) return NULL;
  in_port_t port = address.any.sa_family == AF_INET ? address.v4.sin_port : address.v6.sin6_port;
  set_text(call, result, "host", host);
  napi_set_named_property(call->env, result, "port", int_value(call, ntohs(port)));
  return result;
}

static bool peer_uid(int fd, uid_t *uid) {
#ifdef __linux__
  struct ucred credentials;
  socklen_t size = sizeof credentials;
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0) return false;
  *uid = credentials.uid;
  /* That is what a TCP socket has. */
  return *uid != (uid_t)-1;
#else
  gid_t gid;
  return getpeereid(fd, uid, &gid) == 0;
#endif
}

napi_value socket_peer_user(Call *call) {
  char strings[PASSWD_ENTRY_BYTES];
  struct passwd entry, *found = NULL;
  napi_value result, id;
  uid_t uid;
  if (!peer_uid(call->socket->fd, &uid) || napi_create_object(call->env, &result) != napi_ok) return NULL;
  napi_create_uint32(call->env, uid, &id);
  napi_set_named_property(call->env, result, "id", id);
  if (getpwuid_r(uid, &entry, strings, sizeof strings, &found) == 0 && found != NULL)
    set_text(call, result, "name", found->pw_name);
  return result;
}

/* Returns AGAIN also under TLS and after a failure, which are left to `socket_read`. */
int socket_receive(Socket *socket, char *chunk) {
  if (socket->tls.ssl != NULL || socket->error != 0) return AGAIN;
  ssize_t count = recv(socket->fd, chunk, socket->poller->chunk_size, 0);
  if (count < 0 && errno != EAGAIN) socket->error = errno;
  return count < 0 ? AGAIN : (int)count;
}

static size_t socket_send(Socket *socket, const char *bytes, size_t size) {
  ssize_t count = socket->error == 0 ? send(socket->fd, bytes, size, 0) : 0;
  if (count < 0 && errno != EAGAIN && errno != ENOBUFS) socket->error = errno;
  return count < 0 ? 0 : (size_t)count;
}

napi_value socket_read(Call *call) {
  Socket *socket = call->socket;
  if (socket->tls.ssl != NULL) return tls_read(call);
  int count = socket_receive(socket, call->poller->input.data);
  return socket->error == 0 ? int_value(call, count) : throw_system_error(call, "read", socket->error);
}

napi_value socket_write(Call *call) {
  char *bytes;
  size_t size;
  int start = int_argument(call, 2), end = int_argument(call, 3);
  if (!bytes_argument(call, 1, &bytes, &size) || start < 0 || start > end || (size_t)end > size)
    return throw_system_error(call, "write", EINVAL);
  if (call->socket->tls.ssl != NULL) return tls_write(call, bytes + start, end - start);
  int count = (int)socket_send(call->socket, bytes + start, (size_t)(end - start));
  return call->socket->error == 0 ? int_value(call, count) : throw_system_error(call, "write", call->socket->error);
}

/* Stops at the first write that is under TLS, fails or falls short, and returns how far into `output` it has come. */
napi_value socket_write_batch(Call *call) {
  Poller *poller = call->poller;
  const Write *writes = poller->writes.data;
  size_t count = (size_t)int_argument(call, 0), start = 0;
  if (count > poller->writes.size / sizeof *writes) return throw_system_error(call, "write", EINVAL);
  for (const Write *write = writes; write < writes + count; write++) {
    size_t fd = (size_t)write->fd, end = (size_t)write->end;
    Socket *socket = fd < poller->capacity ? poller->sockets[fd] : NULL;
    if (socket == NULL || socket->tls.ssl != NULL || end < start || end > poller->output.size) break;
    start += socket_send(socket, (char *)poller->output.data + start, end - start);
    if (start < end) break;
  }
  return int_value(call, (int)start);
}

/* If it fails, the peer has gone, and the next read says so. */
napi_value socket_shutdown(Call *call) {
  if (call->socket->tls.ssl != NULL) tls_shutdown(&call->socket->tls);
  shutdown(call->socket->fd, SHUT_WR);
  return NULL;
}
