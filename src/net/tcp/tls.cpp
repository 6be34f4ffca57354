#include "net/tcp/tls.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/ssl.h>

namespace volstream::net {
namespace {

constexpr std::size_t kBufferBytes = 256 << 10;
constexpr std::size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
constexpr std::size_t kRecordOverheadBytes = 256;
// RFC 8446 allows 2^24.5 records under one AES-GCM key, and OpenSSL does not count them.
constexpr std::uint64_t kRecordsPerKey = 1 << 23;
constexpr std::array<unsigned char, 2> kAes128GcmSha256{0x13, 0x01};

using Digest = std::array<unsigned char, 32>;

std::string last_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

template <class Result>
Result check(Result result) {
  if (!result) fail(Fault::kUnsupported, "cannot set up TLS: ", last_error());
  return result;
}

Digest derive(const std::string& purpose, const std::string& token) {
  const std::string text = purpose + token;
  Digest digest{};
  check(EVP_Digest(text.data(), text.size(), digest.data(), nullptr, EVP_sha256(), nullptr));
  return digest;
}

class OpenSslLink final : public Tls {
 public:
  OpenSslLink(bool as_client, std::span<const std::string> tokens)
      : ssl_(check(SSL_new(context())), SSL_free) {
    for (const std::string& token : tokens)
      keys_.push_back({derive("vol-stream identity\n", token), derive("vol-stream key\n", token)});
    BIO* inner = nullptr;
    BIO* outer = nullptr;
    check(BIO_new_bio_pair(&inner, kBufferBytes, &outer, kBufferBytes));
    wire_.reset(outer);
    SSL_set_bio(ssl_.get(), inner, inner);
    SSL_set_app_data(ssl_.get(), this);
    if (as_client) SSL_set_verify(ssl_.get(), SSL_VERIFY_PEER, nullptr);  // and no certificate is trusted
    (as_client ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
  }

  std::optional<std::size_t> shake_hands() override {
    for (;;) {
      ERR_clear_error();
      const int status = SSL_get_error(ssl_.get(), SSL_do_handshake(ssl_.get()));
      const bool failed =
          status != SSL_ERROR_WANT_READ && (status != SSL_ERROR_NONE || !SSL_session_reused(ssl_.get()));
      const std::string reason = failed ? last_error() : "";
      flush();
      if (failed) fail_system(EACCES, "the two ends do not have the same token (", reason, ")");
      if (status == SSL_ERROR_NONE) return chosen_;
      if (!fill()) return std::nullopt;
    }
  }

  std::size_t write(ByteSpan first, ByteSpan second) override {
    flush();
    std::size_t taken = 0;
    for (ByteSpan rest : {first, second}) {
      // With room for a whole record, no write is ever left half done.
      while (!rest.empty() &&
             BIO_ctrl_get_write_guarantee(SSL_get_wbio(ssl_.get())) >= kRecordBytes + kRecordOverheadBytes) {
        if (++records_ % kRecordsPerKey == 0) SSL_key_update(ssl_.get(), SSL_KEY_UPDATE_NOT_REQUESTED);
        std::size_t written = 0;
        if (SSL_write_ex(ssl_.get(), rest.data(), std::min(rest.size(), kRecordBytes), &written) != 1)
          throw Lost(EPROTO, concat("TLS failed (", last_error(), ")"));
        rest = rest.subspan(written);
        taken += written;
      }
      if (!rest.empty()) break;
    }
    flush();
    return taken;
  }

  bool flush() override {
    char* bytes = nullptr;
    for (int size = 0; (size = BIO_nread0(wire_.get(), &bytes)) > 0;) {
      const std::size_t sent = below->write(std::as_bytes(std::span(bytes, std::size_t(size))), {});
      if (sent == 0) return false;
      BIO_nread(wire_.get(), &bytes, int(sent));
    }
    return below->flush();
  }

  std::size_t read(MutableSpan out) override {
    std::size_t done = 0;
    while (done < out.size()) {
      std::size_t size = 0;
      ERR_clear_error();
      const int status =
          SSL_get_error(ssl_.get(), SSL_read_ex(ssl_.get(), &out[done], out.size() - done, &size));
      done += size;
      if (status == SSL_ERROR_NONE) continue;
      if (done > 0) break;
      if (status != SSL_ERROR_WANT_READ) throw Lost(EPROTO, concat("TLS failed (", last_error(), ")"));
      if (!fill()) break;
    }
    return done;
  }

  void watch(Watch& watch, bool to_write) override { below->watch(watch, to_write); }

 private:
  struct Key {
    Digest identity;
    Digest secret;
  };

  static SSL_CTX* context() {
    static SSL_CTX* const shared = [] {
      // Connections may still be closing while the process exits.
      check(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr));
      SSL_CTX* made = check(SSL_CTX_new(TLS_method()));
      check(SSL_CTX_set_min_proto_version(made, TLS1_3_VERSION));
      check(SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256"));
      check(SSL_CTX_set_num_tickets(made, 0));
      SSL_CTX_set_psk_use_session_callback(made, offer_key);
      SSL_CTX_set_psk_find_session_callback(made, find_key);
      return made;
    }();
    return shared;
  }

  static OpenSslLink& of(SSL* ssl) { return *static_cast<OpenSslLink*>(SSL_get_app_data(ssl)); }

  static int offer_key(SSL* ssl, const EVP_MD* /*digest*/, const unsigned char** identity, std::size_t* size,
                       SSL_SESSION** session) {
    *identity = of(ssl).keys_.front().identity.data();
    *size = sizeof(Digest);
    return of(ssl).choose(0, session);
  }

  static int find_key(SSL* ssl, const unsigned char* identity, std::size_t size, SSL_SESSION** session) {
    const std::vector<Key>& keys = of(ssl).keys_;
    const auto found = std::ranges::find_if(
        keys, [&](const Key& key) { return std::ranges::equal(key.identity, std::span(identity, size)); });
    return found == keys.end() ? 0 : of(ssl).choose(std::size_t(found - keys.begin()), session);
  }

  int choose(std::size_t index, SSL_SESSION** session) {
    chosen_ = index;
    *session = SSL_SESSION_new();
    if (*session != nullptr &&
        SSL_SESSION_set1_master_key(*session, keys_[index].secret.data(), sizeof(Digest)) == 1 &&
        SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl_.get(), kAes128GcmSha256.data())) == 1 &&
        SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION) == 1)
      return 1;
    SSL_SESSION_free(std::exchange(*session, nullptr));
    return 0;
  }

  // False if nothing has arrived.
  bool fill() {
    char* room = nullptr;
    const int size = BIO_nwrite0(wire_.get(), &room);
    const std::size_t got =
        size > 0 ? below->read(std::as_writable_bytes(std::span(room, std::size_t(size)))) : 0;
    return got > 0 && BIO_nwrite(wire_.get(), &room, int(got)) > 0;
  }

  std::vector<Key> keys_;
  std::size_t chosen_ = 0;
  std::uint64_t records_ = 0;
  std::unique_ptr<BIO, decltype(&BIO_free_all)> wire_{nullptr, BIO_free_all};
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
};

}  // namespace

std::unique_ptr<Tls> start_tls(bool as_client, std::span<const std::string> tokens) {
  return std::make_unique<OpenSslLink>(as_client, tokens);
}

}  // namespace volstream::net
