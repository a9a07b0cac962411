#include "launcher/transport/ssh/ssh_login.hpp"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/evp.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/host_keys.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "launcher/transport/ssh/tcp_connect.hpp"

namespace hvdrun {
namespace {

constexpr std::string_view kDefaultCiphers =
    "chacha20-poly1305@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr,aes128-gcm@openssh.com,aes256-gcm@openssh.com";
constexpr std::string_view kDefaultHostKeyAlgorithms =
    "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256";

std::vector<std::string> algorithms_in(std::string_view list, std::string_view defaults) {
  const std::vector<std::string_view> names = split(list.empty() ? defaults : list, ',');
  return {names.begin(), names.end()};
}

/// AES-GCM first: with hardware support it moves output faster than ChaCha20.
std::string ordered_ciphers(const SshSettings& ssh) {
  std::vector<std::string> ciphers = algorithms_in(ssh.get("ciphers"), kDefaultCiphers);
  std::stable_partition(ciphers.begin(), ciphers.end(),
                        [](const std::string& name) { return contains_any(name, {"-gcm@"}); });
  return join(ciphers, ",");
}

/// The key types in known_hosts come first, so that a host with several keys shows one of those.
std::string ordered_host_key_algorithms(const SshSettings& ssh, const KnownHostKeys& known) {
  std::vector<std::string> algorithms = algorithms_in(ssh.get("hostkeyalgorithms"), kDefaultHostKeyAlgorithms);
  std::erase_if(algorithms, [](const std::string& name) { return contains_any(name, {"-cert-", "sk-"}); });
  std::stable_partition(algorithms.begin(), algorithms.end(), [&](const std::string& name) {
    const std::string type = name.starts_with("rsa") ? "ssh-rsa" : name;
    return std::ranges::count(known.keys, type, &HostKey::type) > 0;
  });
  return join(algorithms, ",");
}

HostKey shown_host_key(ssh_session session) {
  ssh_key key = nullptr;
  if (::ssh_get_server_publickey(session, &key) != SSH_OK) throw LoginError("the host sent no host key");
  const CHandle<ssh_key_struct, ::ssh_key_free> owner(key);
  const char* type = ::ssh_key_type_to_char(::ssh_key_type(key));
  char* text = nullptr;
  if (type == nullptr || ::ssh_pki_export_pubkey_base64(key, &text) != SSH_OK) {
    throw LoginError("the host key cannot be read");
  }
  return {type, CHandle<char, ::ssh_string_free_char>(text).get()};
}

int refuse_passphrase(const char* /*prompt*/, char* /*buffer*/, std::size_t /*size*/, int /*echo*/, int /*verify*/,
                      void* /*data*/) {
  return -1;
}

/// OpenSSH refuses such a key.
bool is_unprotected(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && status.st_uid == ::getuid() && (status.st_mode & 077) != 0;
}

class Login {
 public:
  Login(const SshSettings& ssh, const LibsshPlan& plan, SshConnection& connection, int cancel_fd)
      : ssh_(ssh), plan_(plan), connection_(connection), session_(connection.session()), cancel_fd_(cancel_fd) {}

  void handshake() {
    configure();
    ::ssh_set_blocking(session_, 0);
    if (finish(SSH_AGAIN, [&] { return ::ssh_connect(session_); }) != SSH_OK) {
      const std::string error = ::ssh_get_error(session_);
      if (error.find("no match for method") != std::string::npos) {
        throw LoginError(fmt::format("libssh and the host have no algorithm in common ({})", error));
      }
      throw LoginError("the SSH handshake was dropped: " + error, true);
    }
    check_host_key(shown_host_key(session_), plan_.host_keys, plan_.host_key_policy);
  }

  void authenticate() {
    bool has_unreadable_key = false;
    for (const std::string& path : plan_.key_files) {
      if (is_unprotected(path)) {
        tried_.push_back(path + " (refused, because other users have access to it)");
        continue;
      }
      ssh_key loaded = nullptr;
      if (::ssh_pki_import_privkey_file(path.c_str(), nullptr, refuse_passphrase, nullptr, &loaded) != SSH_OK) {
        tried_.push_back(path + " (needs a passphrase, or is no private key that libssh reads)");
        has_unreadable_key = true;
        continue;
      }
      const CHandle<ssh_key_struct, ::ssh_key_free> key(loaded);
      tried_.push_back(path);
      if (accepted([&] { return ::ssh_userauth_publickey(session_, nullptr, key.get()); })) return;
    }
    if (!plan_.agent_socket.empty() && (lower_case(ssh_.get("identitiesonly")) != "yes" || has_unreadable_key)) {
      set(SSH_OPTIONS_IDENTITY_AGENT, "IdentityAgent", plan_.agent_socket);
      tried_.emplace_back("ssh-agent");
      if (accepted([&] { return ::ssh_userauth_agent(session_, nullptr); })) return;
    }
    if (accepted([&] { return ::ssh_userauth_none(session_, nullptr); })) return;
    refuse();
  }

  void open_channel() {
    connection_.channel = ::ssh_channel_new(session_);
    if (connection_.channel == nullptr ||
        finish(SSH_AGAIN, [&] { return ::ssh_channel_open_session(connection_.channel); }) != SSH_OK) {
      throw LoginError(fmt::format("sshd opened no session: {}", ::ssh_get_error(session_)), true);
    }
  }

 private:
  /// Repeats a non-blocking call until it has a result, or the connection has ended.
  template <class Call>
  int finish(int again, const Call& call) {
    while (true) {
      const int result = call();
      if (result != again || has_ended()) return result;
      connection_.quick_ack();
      const bool has_output = (::ssh_get_poll_flags(session_) & SSH_WRITE_PENDING) != 0;
      // A call can consume the packet that it needs and still return SSH_AGAIN, hence the timeout.
      wait_or_cancel(connection_.socket(), has_output ? POLLIN | POLLOUT : POLLIN, cancel_fd_,
                     std::chrono::milliseconds(20));
    }
  }

  /// After sshd has disconnected, libssh goes on asking for a call to be repeated.
  bool has_ended() const { return (::ssh_get_status(session_) & (SSH_CLOSED | SSH_CLOSED_ERROR)) != 0; }

  template <class Call>
  bool accepted(const Call& call) {
    const int result = finish(SSH_AUTH_AGAIN, call);
    if (result == SSH_AUTH_SUCCESS) return true;
    if (!has_ended() && ::ssh_is_connected(session_) != 0) return false;
    const std::string error = ::ssh_get_error(session_);
    if (contains_any(error, {"Too many authentication failures"})) refuse();
    throw LoginError("the connection was dropped during authentication: " + error, true);
  }

  [[noreturn]] void refuse() const {
    const std::string detail = tried_.empty() ? "there is no key in ~/.ssh and no ssh-agent"
                                              : "no key was accepted; tried " + join(tried_, ", ");
    throw LoginError(authentication_cause(ssh_.user(), detail) +
                     ". Any other way in needs OpenSSH's client, and there is no ssh on the PATH");
  }

  /// An empty value leaves libssh's default. Of a list of algorithms, libssh keeps those that it has.
  void set(ssh_options_e option, std::string_view keyword, const std::string& value) const {
    if (value.empty() || ::ssh_options_set(session_, option, value.c_str()) == SSH_OK) return;
    throw LoginError(fmt::format("{} {} needs OpenSSH's client", keyword, quote(value)));
  }

  void configure() const {
    const bool reads_config = false;
    ::ssh_options_set(session_, SSH_OPTIONS_PROCESS_CONFIG, &reads_config);
    // The socket and the check of the host key are ours, so libssh needs no real name, and would refuse some.
    set(SSH_OPTIONS_HOST, "HostName", "host");
    set(SSH_OPTIONS_KNOWNHOSTS, "UserKnownHostsFile", "/dev/null");
    set(SSH_OPTIONS_GLOBAL_KNOWNHOSTS, "GlobalKnownHostsFile", "/dev/null");
    set(SSH_OPTIONS_USER, "User", ssh_.user());
    set(SSH_OPTIONS_CIPHERS_C_S, "Ciphers", ordered_ciphers(ssh_));
    set(SSH_OPTIONS_CIPHERS_S_C, "Ciphers", ordered_ciphers(ssh_));
    set(SSH_OPTIONS_HMAC_C_S, "MACs", ssh_.get("macs"));
    set(SSH_OPTIONS_HMAC_S_C, "MACs", ssh_.get("macs"));
    set(SSH_OPTIONS_KEY_EXCHANGE, "KexAlgorithms", ssh_.get("kexalgorithms"));
    const std::string host_key_algorithms = ordered_host_key_algorithms(ssh_, plan_.host_keys);
    if (host_key_algorithms.empty()) throw LoginError("its HostKeyAlgorithms need OpenSSH's client");
    set(SSH_OPTIONS_HOSTKEYS, "HostKeyAlgorithms", host_key_algorithms);
    // The second is the keyword before OpenSSH 8.5.
    for (const char* keyword : {"pubkeyacceptedalgorithms", "pubkeyacceptedkeytypes"}) {
      set(SSH_OPTIONS_PUBLICKEY_ACCEPTED_TYPES, "PubkeyAcceptedAlgorithms", ssh_.get(keyword));
    }
    const int min_rsa_bits = parse_number<int>(ssh_.get("requiredrsasize")).value_or(1024);
    ::ssh_options_set(session_, SSH_OPTIONS_RSA_MIN_SIZE, &min_rsa_bits);
  }

  const SshSettings& ssh_;
  const LibsshPlan& plan_;
  SshConnection& connection_;
  ssh_session session_;
  int cancel_fd_;
  std::vector<std::string> tried_;
};

}  // namespace

SshConnection::SshConnection(UniqueFd socket)
    : socket_(std::move(socket)), libssh_copy_(duplicate(socket_.get())), session_(::ssh_new()) {
  const int fd = libssh_copy_.get();
  if (!session_ || ::ssh_options_set(session_.get(), SSH_OPTIONS_FD, &fd) != SSH_OK) throw std::bad_alloc();
}

SshConnection::~SshConnection() {
  session_.reset();
  // Whether libssh has closed its copy depends on its version and on how far the session got.
  if (!is_same_file(socket_.get(), libssh_copy_.get())) libssh_copy_.release();
}

void SshConnection::quick_ack() const {
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
}

void preload_crypto() {
  ::EVP_PKEY_free(::EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  ::EVP_CIPHER_free(::EVP_CIPHER_fetch(nullptr, "AES-128-GCM", nullptr));
}

std::shared_ptr<SshConnection> ssh_login(const Route& route, UniqueFd socket, int cancel_fd,
                                         const std::function<void(std::string)>& awaiting) {
  awaiting("connected, but the SSH handshake does not finish");
  auto connection = std::make_shared<SshConnection>(std::move(socket));
  Login login(route.ssh, route.libssh.value(), *connection, cancel_fd);
  login.handshake();
  awaiting("authentication does not finish; does ssh-agent answer?");
  login.authenticate();
  login.open_channel();
  return connection;
}

}  // namespace hvdrun
