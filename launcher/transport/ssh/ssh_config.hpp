// The two cases in which hvdrun looks at ssh_config itself. In all others, `ssh -G` reads it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/os/system.hpp"
#include "launcher/transport/ssh/ssh_settings.hpp"

namespace hvdrun {

struct SshConfigLine {
  int number = 0;
  std::string keyword;  ///< In lower case. Empty if it is not a plain word.
  std::string value;
  std::vector<std::string> patterns;  ///< Of Host or Match. Unless the line is plain, all words that may be one.
};

/// Without comments, and after an added `Host *`, so that the lines of several files can be joined.
std::vector<SshConfigLine> split_ssh_config(std::string_view text);

/// Whether one of OpenSSH's patterns matches, and none of those that begin with `!`. Letter case matters.
bool matches_ssh_patterns(std::span<const std::string> patterns, const std::string& name);

// One `ssh -G` costs a sixth of a login, so hosts to which the same lines apply share one. OpenSSH looks at a host's
// name only in the patterns of Host and Match, in `%` tokens, and for Match exec and canonicalization.

struct HostSignature {
  std::string lines;  ///< Those that may apply, without the values of HostName. Equal for hosts that can share.
  std::vector<std::string> names;  ///< As listed, in lower case, and from each HostName that may apply.
};

/// `config` has all files that OpenSSH read. Nothing if in doubt, which costs only time.
std::optional<HostSignature> host_signature(std::span<const SshConfigLine> config, const std::string& name);

/// What `ssh -G` would print for `to`, given what it has printed for `from`. Nothing if that does not follow.
std::optional<SshSettings> transfer_settings(SshSettings settings, const HostSignature& from, const HostSignature& to);

/// Whether a line that may apply says `StrictHostKeyChecking ask`, which `ssh -G` also prints for no setting.
bool may_set_ask(std::span<const SshConfigLine> config, const std::vector<std::string>& names);

/// For a machine without OpenSSH's client: adds the files' plain Host blocks, and then OpenSSH's defaults, to `given`.
/// Throws LoginError for any other line that could change where the login leads or which host key is good. libssh's
/// own parser would skip such a line in silence.
SshSettings settings_without_client(const std::vector<std::string>& paths, const Account& account,
                                    const std::string& name, SshSettings given);

}  // namespace hvdrun
