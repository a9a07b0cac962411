#include "launcher/transport/ssh_login.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/stat.h>

#include <algorithm>

#include "common/environment.hpp"
#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/host_keys.hpp"
#include "launcher/transport/tcp_connect.hpp"

namespace hvdrun {
namespace {

/// AES-GCM first: with hardware support it moves output faster than libssh's first choice, ChaCha20.
constexpr const char* kCiphers =
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes256-ctr,aes192-ctr,aes128-ctr";

int refuse_passphrase(const char* /*prompt*/, char* /*buffer*/, std::size_t /*size*/, int /*echo*/, int /*verify*/,
                      void* /*data*/) {
  return -1;
}

class Login {
 public:
  Login(const Route& route, const LoginOptions& options, SshConnection& connection, int cancel_fd)
      : route_(route),
        ssh_(route.ssh),
        options_(options),
        connection_(connection),
        session_(connection.session()),
        cancel_fd_(cancel_fd) {}

  void shake_hands() {
    const int no = 0;
    ::ssh_options_set(session_, SSH_OPTIONS_PROCESS_CONFIG, &no);
    const KnownHostKeys known = look_up_host_keys(session_, route_);
    if (::ssh_options_set(session_, SSH_OPTIONS_USER, ssh_.user().c_str()) != SSH_OK) {
      throw LoginError(fmt::format("libssh does not accept the user name {}; use --rsh ssh", quote(ssh_.user())));
    }
    choose_algorithms();
    ::ssh_set_blocking(session_, 0);
    if (finish(SSH_AGAIN, [&] { return ::ssh_connect(session_); }) != SSH_OK) {
      const std::string error = ::ssh_get_error(session_);
      if (error.find("no match for method") != std::string::npos) {
        throw LoginError(fmt::format("libssh and the host have no algorithm in common; use --rsh ssh ({})", error));
      }
      throw LoginError("the SSH handshake was dropped: " + error, true);
    }
    verify_host_key(session_, route_, known);
  }

  void authenticate() {
    bool unreadable_key = false;
    for (const std::string& path : identity_files()) {
      if (::access(path.c_str(), F_OK) != 0) continue;
      ssh_key loaded = nullptr;
      if (::ssh_pki_import_privkey_file(path.c_str(), nullptr, refuse_passphrase, nullptr, &loaded) != SSH_OK) {
        tried_.push_back(path + " (needs a passphrase, or is no private key that libssh reads)");
        unreadable_key = true;
        continue;
      }
      const CHandle<ssh_key_struct, ::ssh_key_free> key(loaded);
      tried_.push_back(path);
      if (accepted([&] { return ::ssh_userauth_publickey(session_, nullptr, key.get()); })) return;
    }
    if ((lower_case(ssh_.get("identitiesonly")) != "yes" || unreadable_key) && select_agent()) {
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
  /// Repeats a non-blocking call until it has a result.
  template <class Call>
  int finish(int again, const Call& call) {
    while (true) {
      const int result = call();
      if (result != again) return result;
      connection_.acknowledge_at_once();
      const bool has_output = (::ssh_get_poll_flags(session_) & SSH_WRITE_PENDING) != 0;
      // A call can take in the packet that lets it go on and still ask to be repeated; hence the time limit.
      wait_or_cancel(connection_.socket(), has_output ? POLLIN | POLLOUT : POLLIN, cancel_fd_,
                     std::chrono::milliseconds(20));
    }
  }

  template <class Call>
  bool accepted(const Call& call) {
    const int result = finish(SSH_AUTH_AGAIN, call);
    if (result == SSH_AUTH_SUCCESS) return true;
    if (::ssh_is_connected(session_) != 0) return false;
    const std::string error = ::ssh_get_error(session_);
    if (error.find("Too many authentication failures") != std::string::npos) refuse();
    throw LoginError("the connection was dropped during authentication: " + error, true);
  }

  [[noreturn]] void refuse() const {
    std::string cause = fmt::format("authentication failed for user {}: ", ssh_.user());
    cause += tried_.empty() ? "there is no key in ~/.ssh and no ssh-agent"
                            : "no key was accepted; tried " + join(tried_, ", ");
    const std::string lacking = missing_feature();
    cause += ". hvdrun never asks for a password: use ssh-copy-id, ssh-add or -i";
    throw LoginError(
        lacking.empty() ? cause : fmt::format("{}. If ssh gets in: libssh lacks {}; use --rsh ssh", cause, lacking));
  }

  /// What this host's set-up relies on that only OpenSSH's client can do.
  std::string missing_feature() const {
    const std::vector<std::string> keys = identity_files();
    const auto has_certificate = [](const std::string& key) {
      return ::access((key + "-cert.pub").c_str(), F_OK) == 0;
    };
    if (ssh_.has("certificatefile") || std::any_of(keys.begin(), keys.end(), has_certificate)) return "certificates";
    if (!ssh_.get("controlpath").empty()) return "ControlMaster";
    if (!ssh_.get("pkcs11provider").empty()) return "PKCS11Provider";
    const int offered = ::ssh_userauth_list(session_, nullptr);
    if ((offered & SSH_AUTH_METHOD_HOSTBASED) != 0) return "host-based authentication, which the host offers";
    if ((offered & SSH_AUTH_METHOD_GSSAPI_MIC) != 0) return "Kerberos as used here, which the host offers";
    return "";
  }

  std::vector<std::string> identity_files() const {
    std::vector<std::string> files = ssh_.all("identityfile");
    if (!ssh_.has("identityfile")) files = {"~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"};
    for (std::string& file : files) file = ssh_.expand_path(file);
    if (!options_.identity_file.empty()) {
      std::erase(files, options_.identity_file);
      files.insert(files.begin(), options_.identity_file);
    }
    return files;
  }

  bool select_agent() const {
    std::string path = ssh_.has("identityagent") ? ssh_.get("identityagent") : "SSH_AUTH_SOCK";
    if (path == "SSH_AUTH_SOCK" || (path.starts_with('$') && !path.starts_with("${"))) {
      path = lookup(read_environment(), path.starts_with('$') ? path.substr(1) : path).value_or("");
    } else {
      path = ssh_.expand_path(path);
    }
    return !path.empty() && ::ssh_options_set(session_, SSH_OPTIONS_IDENTITY_AGENT, path.c_str()) == SSH_OK;
  }

  void choose_algorithms() const {
    const std::initializer_list<std::pair<const char*, ssh_options_e>> lists = {
        {"ciphers", SSH_OPTIONS_CIPHERS_C_S},
        {"ciphers", SSH_OPTIONS_CIPHERS_S_C},
        {"macs", SSH_OPTIONS_HMAC_C_S},
        {"macs", SSH_OPTIONS_HMAC_S_C},
        {"kexalgorithms", SSH_OPTIONS_KEY_EXCHANGE},
        {"hostkeyalgorithms", SSH_OPTIONS_HOSTKEYS},
        {"pubkeyacceptedalgorithms", SSH_OPTIONS_PUBLICKEY_ACCEPTED_TYPES}};
    ::ssh_options_set(session_, SSH_OPTIONS_CIPHERS_C_S, kCiphers);
    ::ssh_options_set(session_, SSH_OPTIONS_CIPHERS_S_C, kCiphers);
    for (const auto& [keyword, option] : lists) {
      // A list that begins with +, - or ^ changes OpenSSH's defaults, which are not libssh's.
      const std::string list = ssh_.get(keyword);
      if (list.empty() || list.find_first_of("+-^") == 0) continue;
      if (::ssh_options_set(session_, option, list.c_str()) != SSH_OK) {
        throw LoginError(fmt::format("libssh has none of ssh_config's {} ({}); use --rsh ssh", keyword, list));
      }
    }
  }

  const Route& route_;
  const SshSettings& ssh_;
  const LoginOptions& options_;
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

void SshConnection::acknowledge_at_once() const {
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_QUICKACK, &on, sizeof on);
}

std::shared_ptr<SshConnection> ssh_login(const Route& route, const LoginOptions& options, UniqueFd proxy_socket,
                                         int cancel_fd, const std::function<void(std::string)>& awaiting) {
  UniqueFd socket = std::move(proxy_socket);
  if (socket) {
    awaiting("no answer through the jump host or ProxyCommand");
  } else {
    awaiting(fmt::format("no answer from {} port {}; is the host down, or a firewall in the way?",
                         route.addresses.front(), route.ssh.port()));
    socket = tcp_connect(route.addresses, route.ssh.port(), cancel_fd);
    awaiting("connected, but the SSH handshake does not finish");
  }
  auto connection = std::make_shared<SshConnection>(std::move(socket));
  Login login(route, options, *connection, cancel_fd);
  login.shake_hands();
  awaiting("authentication does not finish; does ssh-agent answer?");
  login.authenticate();
  login.open_channel();
  return connection;
}

}  // namespace hvdrun
