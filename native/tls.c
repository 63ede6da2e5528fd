/*
 * TLS by the OpenSSL that Node itself uses, straight on the descriptor.
 *
 * A handshake succeeds whatever the peer's certificate is worth. OpenSSL's verdict on it is kept, and JavaScript
 * judges before it sends or takes a byte. The thread's queue of errors is shared with Node, so it is left empty.
 */

#include "addon.h"

#include <errno.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>

/* A list of one name, each after its length. */
static const unsigned char ALPN[] = "\012postgresql";
#define ALPN_SIZE (sizeof ALPN - 1)

#define MAX_READS_PER_CALL 8

static const napi_type_tag CONTEXT_TAG = {0x7067746574686572, 0x53534c5f43545821};

static napi_value throw_tls_error(Call *call, unsigned long error) {
  const char *reason = ERR_reason_error_string(error);
  ERR_clear_error();
  napi_throw_error(call->env, "ERR_SSL_FAILED", reason != NULL ? reason : "OpenSSL gave no reason");
  return NULL;
}

/* The caller frees it. NULL if there is no such string. */
static char *text_of(Call *call, napi_value value) {
  size_t length;
  if (napi_get_value_string_utf8(call->env, value, NULL, 0, &length) != napi_ok) return NULL;
  char *text = malloc(length + 1);
  if (text == NULL) napi_fatal_error("pgtether", NAPI_AUTO_LENGTH, "out of memory", NAPI_AUTO_LENGTH);
  napi_get_value_string_utf8(call->env, value, text, length + 1, NULL);
  return text;
}

static int no_passphrase(char *buffer, int size, int writing, void *data) {
  (void)buffer, (void)size, (void)writing, (void)data;
  return 0;
}

/* Returns whether there was a certificate, and `use` took each. */
static bool each_certificate(SSL_CTX *context, const char *pem, bool use(SSL_CTX *, X509 *, int index)) {
  BIO *source = BIO_new_mem_buf(pem, -1);
  bool taken = source != NULL;
  int count = 0;
  for (X509 *next; taken && (next = PEM_read_bio_X509_AUX(source, NULL, no_passphrase, NULL)) != NULL; X509_free(next))
    taken = use(context, next, count++);
  BIO_free(source);
  if (!taken || count == 0 || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) return false;
  ERR_clear_error();
  return true;
}

static bool add_to_chain(SSL_CTX *context, X509 *certificate, int index) {
  return index == 0 ? SSL_CTX_use_certificate(context, certificate) : SSL_CTX_add1_chain_cert(context, certificate);
}

static bool add_authority(SSL_CTX *context, X509 *certificate, int index) {
  (void)index;
  return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) && SSL_CTX_add_client_CA(context, certificate);
}

static bool set_chain(SSL_CTX *context, const char *pem) {
  return each_certificate(context, pem, add_to_chain);
}

static bool set_authorities(SSL_CTX *context, const char *pem) {
  return each_certificate(context, pem, add_authority);
}

static bool set_key(SSL_CTX *context, const char *pem) {
  BIO *source = BIO_new_mem_buf(pem, -1);
  EVP_PKEY *key = source == NULL ? NULL : PEM_read_bio_PrivateKey(source, NULL, no_passphrase, NULL);
  bool done = key != NULL && SSL_CTX_use_PrivateKey(context, key);
  EVP_PKEY_free(key);
  BIO_free(source);
  return done;
}

static bool set_ciphers(SSL_CTX *context, const char *list) {
  return SSL_CTX_set_cipher_list(context, list);
}

static bool set_suites(SSL_CTX *context, const char *list) {
  return SSL_CTX_set_ciphersuites(context, list);
}

static bool set_groups(SSL_CTX *context, const char *list) {
  return SSL_CTX_set1_groups_list(context, list);
}

/* The ciphers come first, because their list may set the security level that keys must meet. */
static const struct {
  const char *name;
  bool (*set)(SSL_CTX *, const char *);
} TEXT_OPTIONS[] = {{"ciphers", set_ciphers}, {"suites", set_suites}, {"groups", set_groups},
                    {"ca", set_authorities},  {"cert", set_chain},    {"key", set_key}};

static napi_value option(Call *call, const char *name) {
  napi_value value = NULL;
  napi_get_named_property(call->env, call->arguments[0], name, &value);
  return value;
}

static bool flag_option(Call *call, const char *name) {
  bool truth = false;
  napi_get_value_bool(call->env, option(call, name), &truth);
  return truth;
}

static int version_option(Call *call, const char *name) {
  int32_t version = -1;
  napi_get_value_int32(call->env, option(call, name), &version);
  return version;
}

static int keep_verdict(int verified, X509_STORE_CTX *store) {
  (void)verified, (void)store;
  return 1;
}

static int select_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_size,
                           const unsigned char *offered, unsigned int offered_size, void *data) {
  (void)ssl, (void)data;
  int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_size, ALPN, ALPN_SIZE, offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static bool configure(Call *call, SSL_CTX *context) {
  /* As in PostgreSQL, no session is resumed or renegotiated. The protocol itself shows where a stream was cut short. */
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                   SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
  /* A write is taken up again from a copy. An idle connection holds no buffers. */
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  /* A record takes one system call, and not one for its header and one for the rest. */
  SSL_CTX_set_read_ahead(context, 1);
  SSL_CTX_set_verify(context, flag_option(call, "requestCert") ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, keep_verdict);
  SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
  bool done = SSL_CTX_set_alpn_protos(context, ALPN, ALPN_SIZE) == 0 &&
              SSL_CTX_set_min_proto_version(context, version_option(call, "minVersion")) &&
              SSL_CTX_set_max_proto_version(context, version_option(call, "maxVersion")) &&
              SSL_CTX_set_dh_auto(context, flag_option(call, "dhe")) &&
              (!flag_option(call, "systemAuthorities") || SSL_CTX_set_default_verify_paths(context));
  for (size_t i = 0; done && i < sizeof TEXT_OPTIONS / sizeof *TEXT_OPTIONS; i++) {
    char *text = text_of(call, option(call, TEXT_OPTIONS[i].name));
    done = text == NULL || TEXT_OPTIONS[i].set(context, text);
    free(text);
  }
  return done;
}

/* Each connection has a reference of its own. */
static void free_context(napi_env env, void *context, void *hint) {
  (void)env, (void)hint;
  SSL_CTX_free(context);
}

napi_value tls_create_context(Call *call) {
  napi_value result;
  ERR_clear_error();
  SSL_CTX *context = SSL_CTX_new(TLS_method());
  if (context == NULL || !configure(call, context) || napi_create_object(call->env, &result) != napi_ok ||
      napi_wrap(call->env, result, context, free_context, NULL, NULL) != napi_ok) {
    SSL_CTX_free(context);
    return throw_tls_error(call, ERR_peek_error());
  }
  ERR_clear_error();
  napi_type_tag_object(call->env, result, &CONTEXT_TAG);
  return result;
}

/* Until they run out, it reads these in place of the descriptor. */
static bool read_first(SSL *ssl, const char *bytes, size_t size) {
  BIO *memory = BIO_new(BIO_s_mem());
  if (memory == NULL) return false;
  SSL_set0_rbio(ssl, memory);
  return BIO_write(memory, bytes, (int)size) == (int)size;
}

static bool read_descriptor(SSL *ssl) {
  BIO *descriptor = SSL_get_wbio(ssl);
  if (SSL_get_rbio(ssl) == descriptor || !BIO_up_ref(descriptor)) return false;
  SSL_set0_rbio(ssl, descriptor);
  return true;
}

/* OpenSSL reads on until it has data to return. A peer that sent only key updates could keep the thread to itself. */
static long limit_reads(BIO *descriptor, int operation, const char *bytes, size_t size, int small, long large, int result,
                        size_t *done) {
  Tls *tls = (Tls *)BIO_get_callback_arg(descriptor);
  (void)bytes, (void)size, (void)small, (void)large, (void)done;
  if (operation != BIO_CB_READ || tls->reads_left-- > 0) return result;
  BIO_clear_retry_flags(descriptor);
  BIO_set_retry_read(descriptor);
  return -1;
}

static void begin_call(Tls *tls) {
  tls->reads_left = MAX_READS_PER_CALL;
  ERR_clear_error();
}

napi_value tls_start(Call *call) {
  Socket *socket = call->socket;
  void *context;
  char *read = NULL;
  size_t read_size = 0;
  bool tagged = false, accepting = bytes_argument(call, 2, &read, &read_size);
  napi_check_object_type_tag(call->env, call->arguments[1], &CONTEXT_TAG, &tagged);
  if (!tagged || socket->tls.ssl != NULL || napi_unwrap(call->env, call->arguments[1], &context) != napi_ok)
    return throw_system_error(call, "startTls", EINVAL);
  ERR_clear_error();
  SSL *ssl = SSL_new(context);
  char *name = text_of(call, call->arguments[2]);
  bool done = ssl != NULL && SSL_set_fd(ssl, socket->fd) && (read_size == 0 || read_first(ssl, read, read_size)) &&
              (name == NULL || SSL_set_tlsext_host_name(ssl, name));
  free(name);
  if (!done) {
    SSL_free(ssl);
    return throw_tls_error(call, ERR_peek_error());
  }
  BIO_set_callback_arg(SSL_get_wbio(ssl), (char *)&socket->tls);
  BIO_set_callback_ex(SSL_get_wbio(ssl), limit_reads);
  (accepting ? SSL_set_accept_state : SSL_set_connect_state)(ssl);
  socket->tls.ssl = ssl;
  return NULL;
}

static bool has_failed(const Tls *tls) {
  return tls->error != 0 || tls->system_error != 0;
}

static napi_value throw_failure(Call *call, const char *action) {
  Tls *tls = &call->socket->tls;
  return tls->error != 0 ? throw_tls_error(call, tls->error) : throw_system_error(call, action, tls->system_error);
}

/* Says why an operation has stopped, and keeps the cause if it has failed. */
static int diagnose(Tls *tls, int result) {
  int system_error = errno, outcome = SSL_get_error(tls->ssl, result);
  if (outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE || outcome == SSL_ERROR_ZERO_RETURN)
    return outcome;
  if (outcome == SSL_ERROR_SSL) tls->error = ERR_peek_error();
  tls->system_error = system_error != 0 ? system_error : ECONNRESET;
  ERR_clear_error();
  return outcome;
}

napi_value tls_handshake(Call *call) {
  Tls *tls = &call->socket->tls;
  int outcome;
  if (tls->ssl == NULL || has_failed(tls)) return throw_system_error(call, "handshake", EINVAL);
  begin_call(tls);
  do {
    int result = SSL_do_handshake(tls->ssl);
    outcome = result == 1 ? SSL_ERROR_NONE : diagnose(tls, result);
  } while (outcome == SSL_ERROR_WANT_READ && read_descriptor(tls->ssl));
  if (outcome == SSL_ERROR_ZERO_RETURN) tls->system_error = ECONNRESET;
  if (has_failed(tls)) return throw_failure(call, "read");
  tls->buffered = outcome == SSL_ERROR_NONE && SSL_has_pending(tls->ssl);
  tls->read_must_write = outcome == SSL_ERROR_WANT_WRITE;
  poller_review(call->socket);
  return bool_value(call, outcome == SSL_ERROR_NONE);
}

napi_value tls_session(Call *call) {
  SSL *ssl = call->socket->tls.ssl;
  const unsigned char *protocol;
  unsigned int protocol_size;
  napi_value result, der;
  void *bytes;
  if (ssl == NULL || !SSL_is_init_finished(ssl) || napi_create_object(call->env, &result) != napi_ok)
    return throw_system_error(call, "session", EINVAL);
  SSL_get0_alpn_selected(ssl, &protocol, &protocol_size);
  napi_set_named_property(call->env, result, "alpn", bool_value(call, protocol_size > 0));
  set_text(call, result, "version", SSL_get_version(ssl));
  set_text(call, result, "cipher", SSL_get_cipher_name(ssl));

  X509 *certificate = SSL_get0_peer_certificate(ssl);
  int size = certificate == NULL ? 0 : i2d_X509(certificate, NULL);
  if (size <= 0 || napi_create_buffer(call->env, (size_t)size, &bytes, &der) != napi_ok) return result;
  unsigned char *at = bytes;
  long verdict = SSL_get_verify_result(ssl);
  i2d_X509(certificate, &at);
  if (verdict != X509_V_OK) set_text(call, result, "doubt", X509_verify_cert_error_string(verdict));
  napi_set_named_property(call->env, result, "certificate", der);
  return result;
}

napi_value tls_read(Call *call) {
  Tls *tls = &call->socket->tls;
  char *input = call->poller->input.data;
  int size = (int)call->poller->chunk_size, count = 0, outcome = SSL_ERROR_NONE;
  if (has_failed(tls)) return throw_failure(call, "read");
  begin_call(tls);
  /* A full record suggests that more has come. After a shorter one, asking the kernel would mostly be in vain. */
  for (bool more = true; more && count < size;) {
    int result = SSL_read(tls->ssl, input + count, size - count);
    if (result <= 0) {
      outcome = diagnose(tls, result);
      break;
    }
    count += result;
    more = result >= SSL3_RT_MAX_PLAIN_LENGTH / 2 || SSL_has_pending(tls->ssl);
  }
  bool waits = outcome == SSL_ERROR_WANT_READ || outcome == SSL_ERROR_WANT_WRITE;
  /* An end or a failure behind the bytes is for the next read to tell. */
  tls->buffered = outcome == SSL_ERROR_NONE ? SSL_has_pending(tls->ssl) : !waits && count > 0;
  tls->read_must_write = outcome == SSL_ERROR_WANT_WRITE;
  poller_review(call->socket);
  if (count == 0 && has_failed(tls)) return throw_failure(call, "read");
  return int_value(call, count == 0 && waits ? AGAIN : count);
}

napi_value tls_write(Call *call, const char *bytes, int size) {
  Tls *tls = &call->socket->tls;
  int count = 0;
  begin_call(tls);
  while (count < size && !has_failed(tls)) {
    /* Given more, OpenSSL may seal several records at once, and then refuse a retry that is shorter than they are. */
    int rest = size - count;
    int result = SSL_write(tls->ssl, bytes + count, rest < SSL3_RT_MAX_PLAIN_LENGTH ? rest : SSL3_RT_MAX_PLAIN_LENGTH);
    if (result > 0)
      count += result;
    else if (diagnose(tls, result) == SSL_ERROR_WANT_WRITE)
      break;
    else if (!has_failed(tls))
      tls->system_error = EPIPE;
  }
  return has_failed(tls) ? throw_failure(call, "write") : int_value(call, count);
}

/* The notice is lost if the kernel has no room for it. The end of the stream then says the same. */
void tls_shutdown(Tls *tls) {
  if (!has_failed(tls)) SSL_shutdown(tls->ssl);
  ERR_clear_error();
}
