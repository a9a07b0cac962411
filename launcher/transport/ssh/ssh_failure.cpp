#include "launcher/transport/ssh/ssh_failure.hpp"

#include <fmt/core.h>

#include <optional>

#include "common/shell_words.hpp"
#include "common/text.hpp"

namespace hvdrun {
namespace {

/// What follows the first `phrase`, to the end of its line.
std::optional<std::string_view> line_after(std::string_view text, std::string_view phrase) {
  const std::size_t at = text.find(phrase);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + phrase.size());
  return trim(text.substr(0, text.find('\n')));
}

std::string_view up_to(std::string_view text, std::string_view phrase) { return text.substr(0, text.find(phrase)); }

/// From "USER@HOST: Permission denied (METHODS)."
std::optional<LinkFailure> refused_authentication(std::string_view errors, const SshSettings& settings) {
  constexpr std::string_view kDenied = ": Permission denied (";
  if (const auto methods = line_after(errors, kDenied)) {
    const std::string login = last_line(up_to(errors, kDenied));
    const std::string detail =
        fmt::format("the host takes {}, and ssh has nothing that it accepts, or only a key that needs a passphrase",
                    printable(up_to(*methods, ")")));
    return LinkFailure{authentication_cause(printable(login.substr(0, login.rfind('@'))), detail)};
  }
  if (!contains_any(errors, {"Too many authentication failures"})) return std::nullopt;
  return LinkFailure{authentication_cause(settings.user(), "ssh offered too many keys; set IdentitiesOnly")};
}

std::optional<LinkFailure> refused_host_key(std::string_view errors) {
  if (const auto file = line_after(errors, " revoked by file "))
    return LinkFailure{revoked_key_cause(printable(*file))};
  if (warns_of_revoked_key(errors)) return LinkFailure{revoked_key_cause("@revoked in known_hosts")};
  if (!contains_any(errors, {"Host key verification failed"})) return std::nullopt;
  if (const auto rest = line_after(errors, "\nHost key for "); rest && contains_any(*rest, {" has changed"})) {
    const std::string_view place = line_after(line_after(errors, "Offending ").value_or(""), " in ").value_or("");
    return LinkFailure{changed_key_cause(printable(place), printable(up_to(*rest, " has changed")))};
  }
  if (contains_any(errors, {"Error checking host key", "KnownHostsCommand"})) {
    return LinkFailure{"ssh cannot check its host key"};
  }
  return LinkFailure{unknown_key_cause()};
}

std::optional<LinkFailure> unreachable_host(std::string_view errors) {
  if (const auto rest = line_after(errors, "Could not resolve hostname ")) {
    const std::string reason = printable(line_after(*rest, ": ").value_or(""));
    return LinkFailure{fmt::format("unknown host name {}: {}", quote(up_to(*rest, ": ")), reason), true};
  }
  if (const auto rest = line_after(errors, "ssh: connect to host ")) {
    return LinkFailure{"cannot connect to " + printable(lower_case(*rest)), true};
  }
  if (const auto reason = line_after(errors, "open failed: connect failed: ")) {
    return LinkFailure{"it cannot connect to the next host: " + printable(lower_case(*reason)), true};
  }
  return std::nullopt;
}

std::optional<LinkFailure> known_failure(std::string_view errors, const SshSettings& settings) {
  if (auto failure = refused_host_key(errors)) return failure;
  if (auto failure = refused_authentication(errors, settings)) return failure;
  if (const auto rest = line_after(errors, ": no matching ")) {
    return LinkFailure{fmt::format("ssh and the host have no {} in common", printable(up_to(*rest, " found")))};
  }
  return unreachable_host(errors);
}

}  // namespace

std::string changed_key_cause(std::string_view place, std::string_view name) {
  return fmt::format(
      "its host key has changed: it is not the one at {}. If the change is expected, run ssh-keygen -R {}", place,
      shell_word(name));
}

std::string revoked_key_cause(std::string_view place) { return fmt::format("its host key is revoked ({})", place); }

std::string unknown_key_cause() {
  return "its host key is unknown, and the policy is strict. Add the key to known_hosts, or use "
         "--host-key-policy accept-new";
}

std::string authentication_cause(std::string_view user, std::string_view detail) {
  return fmt::format(
      "authentication failed for user {}: {}. hvdrun never asks for a password: use ssh-copy-id, "
      "ssh-add or -i",
      user, detail);
}

std::string no_answer_cause(std::string_view address, int port) {
  return fmt::format("no answer from {} port {}; is the host down, or a firewall in the way?", address, port);
}

bool warns_of_revoked_key(std::string_view errors) { return contains_any(errors, {"REVOKED HOST KEY DETECTED"}); }

LinkFailure explain_ssh_failure(std::string_view errors, const SshSettings& settings) {
  const auto known = known_failure(errors, settings);
  // ssh knows no address or port for a connection through a proxy.
  const bool proxy_ended = settings.has_proxy() &&
                           contains_any(errors, {"UNKNOWN port 65535", "_exchange_identification: "}) &&
                           !contains_any(errors, {"Unable to negotiate with UNKNOWN", "disconnect from UNKNOWN"});
  if (proxy_ended) {
    const std::string cause = "the jump host or ProxyCommand failed";
    if (known) return {fmt::format("{}: {}", cause, known->cause), known->is_transient};
    return {cause, !contains_any(errors, {"not found", "No such file", "Unknown command", "Permission denied",
                                          "administratively prohibited"})};
  }
  if (known) return *known;
  if (contains_any(errors, {"Connection closed", "Connection reset", "Connection timed out", "closed by remote host",
                            "Broken pipe", "_exchange_identification: ", "not responding"})) {
    return {"the SSH handshake was dropped", true};
  }
  // Under -q, ssh does not say whether the failure is transient.
  if (trim(errors).empty()) return {"ssh failed without a message", true};
  return {"ssh failed: " + printable(last_line(trim(errors)))};
}

}  // namespace hvdrun
