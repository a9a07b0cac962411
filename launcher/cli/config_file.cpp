#include "launcher/cli/config_file.hpp"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <sstream>

#include "common/text.hpp"
#include "launcher/base/usage_error.hpp"
#include "launcher/hosts/text_file.hpp"

namespace hvdrun {
namespace {

/// A first pass that builds nothing, and throws YAML::ParserException at the first limit that is passed.
class LimitCheck : public YAML::EventHandler {
 public:
  void OnDocumentStart(const YAML::Mark& /*mark*/) override { ++documents_; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& /*mark*/, YAML::anchor_t /*anchor*/) override {}
  void OnScalar(const YAML::Mark& /*mark*/, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                const std::string& /*value*/) override {}
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t /*anchor*/) override {
    ++aliases_;
    if (aliases_ > kMaxConfigAliases) {
      throw YAML::ParserException(mark, fmt::format("more than the limit of {} aliases", kMaxConfigAliases));
    }
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                       YAML::EmitterStyle::value /*style*/) override {
    descend(mark);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t /*anchor*/,
                  YAML::EmitterStyle::value /*style*/) override {
    descend(mark);
  }
  void OnSequenceEnd() override { --depth_; }
  void OnMapEnd() override { --depth_; }

  int documents() const { return documents_; }

 private:
  void descend(const YAML::Mark& mark) {
    if (documents_ > 1) throw YAML::ParserException(mark, "a second YAML document begins; a config file has one");
    ++depth_;
    if (depth_ > kMaxConfigDepth) {
      throw YAML::ParserException(mark, fmt::format("nested deeper than the limit of {} levels", kMaxConfigDepth));
    }
  }

  int documents_ = 0;
  int depth_ = 0;
  int aliases_ = 0;
};

/// YAML forbids them, but yaml-cpp reads such a line as if it were not indented.
void refuse_tab_indents(std::string_view text, const std::string& path) {
  int number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const std::size_t indent = line.find_first_not_of(" \t");
    if (indent == std::string_view::npos || line[indent] == '#' || line.find('\t') > indent) continue;
    throw UsageError(
        fmt::format("{}:{}: not valid YAML: this line indents with tabs; use spaces", printable(path), number));
  }
}

struct ConfigKey {
  const Option* option = nullptr;
  bool inverted = false;
};

class ConfigReader {
 public:
  explicit ConfigReader(std::string path) : path_(std::move(path)) {
    for (const Option* option : all_options()) {
      for (std::string_view key : split_words(option->config_keys)) {
        const bool inverted = key.starts_with('!');
        keys_[std::string(key.substr(inverted ? 1 : 0))] = {option, inverted};
      }
    }
  }

  ConfigFile read(const YAML::Node& root) && {
    if (!root.IsNull()) read_map(root, "", 0);
    if (!controller_.empty()) config_.values.set(option_named("--" + controller_), "1");
    return std::move(config_);
  }

  std::string place(const YAML::Mark& mark) const { return fmt::format("{}:{}", printable(path_), mark.line + 1); }

 private:
  /// Merged maps ("<<") come first, so that the map's own keys override them.
  void read_map(const YAML::Node& map, const std::string& section, int merge_depth) {
    if (!map.IsMap()) {
      throw UsageError(fmt::format("{}: {} must hold lines of the form 'key: value'", place(map.Mark()),
                                   section.empty() ? "the file" : section));
    }
    ++maps_read_;
    if (merge_depth > kMaxConfigDepth || maps_read_ > kMaxConfigAliases) {
      throw UsageError(fmt::format("{}: aliases are merged past the limit of {} maps or {} levels", place(map.Mark()),
                                   kMaxConfigAliases, kMaxConfigDepth));
    }
    for (const auto& entry : map) {
      if (entry.first.Scalar() != "<<") continue;
      const YAML::Node& merged = entry.second;
      if (!merged.IsSequence()) read_map(merged, section, merge_depth + 1);
      for (std::size_t i = merged.IsSequence() ? merged.size() : 0; i > 0; --i) {
        read_map(merged[i - 1], section, merge_depth + 1);
      }
    }
    for (const auto& entry : map) {
      const std::string name = lower_case(entry.first.Scalar());
      if (name == "<<") continue;
      const std::string key = section.empty() ? name : fmt::format("{}.{}", section, name);
      if (section.empty() && is_section(name)) {
        if (!entry.second.IsNull()) read_map(entry.second, name, 0);
      } else {
        read_setting(key, entry.first.Mark(), entry.second);
      }
    }
  }

  bool is_section(const std::string& name) const {
    const auto next = keys_.lower_bound(name + ".");
    return next != keys_.end() && next->first.starts_with(name + ".");
  }

  void read_setting(const std::string& key, const YAML::Mark& mark, const YAML::Node& node) {
    const auto known = keys_.find(key);
    if (known == keys_.end() && key != "controller") return warn_unknown(key, mark);
    if (node.IsNull()) return;
    const std::string source = fmt::format("{}: {}", place(mark), key);
    if (!node.IsScalar()) throw UsageError(source + " needs a single value, not a list or a section");
    if (key == "controller") {
      controller_ = lower_case(node.Scalar());
      if (controller_ == "gloo" || controller_ == "mpi") return;
      throw UsageError(fmt::format("{} needs gloo or mpi, not {}", source, quote(node.Scalar())));
    }
    const auto [option, inverted] = known->second;
    std::string text = node.Scalar();
    for (const std::string_view choice : split(option->kind == ValueKind::choice ? option->value_name : "", '|')) {
      if (lower_case(choice) == lower_case(text)) text = choice;
    }
    const std::string value = checked_value(*option, text, source);
    config_.values.set(*option, inverted ? (value == "1" ? "0" : "1") : value);
  }

  void warn_unknown(const std::string& key, const YAML::Mark& mark) {
    constexpr std::size_t kMaxWarnings = 20;
    if (config_.warnings.size() == kMaxWarnings) return;
    std::vector<std::string> candidates = {"controller"};
    std::string hint;
    for (const auto& [known, meaning] : keys_) {
      const std::size_t dot = known.find('.');
      candidates.push_back(known);
      candidates.push_back(known.substr(0, dot));
      // The right key in the wrong section, or not indented.
      if (known.substr(dot + 1) == key.substr(key.find('.') + 1)) hint = fmt::format(" Did you mean {}?", known);
    }
    const std::string closest = suggestion(key, candidates);
    config_.warnings.push_back(
        fmt::format("{}: the unknown key {} is ignored.{}", place(mark), quote(key), closest.empty() ? hint : closest));
  }

  std::string path_;
  std::map<std::string, ConfigKey> keys_;
  ConfigFile config_;
  std::string controller_;
  int maps_read_ = 0;
};

}  // namespace

ConfigFile parse_config(const std::string& text, const std::string& path) {
  refuse_tab_indents(text, path);
  ConfigReader reader(path);
  YAML::Node root;
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    LimitCheck limits;
    while (limits.documents() < 2 && parser.HandleNextDocument(limits)) {
    }
    root = YAML::Load(text);
  } catch (const YAML::Exception& error) {
    const auto lines = split(text, '\n');
    const bool has_line = error.mark.line >= 0 && error.mark.line < std::ssize(lines);
    throw UsageError(fmt::format("{}: not valid YAML: {}\n    {}", reader.place(error.mark), printable(error.msg),
                                 has_line ? printable(lines[error.mark.line]) : ""));
  }
  return std::move(reader).read(root);
}

ConfigFile read_config_file(const std::string& path) {
  return parse_config(read_text_file(path, "config file", kMaxConfigBytes), path);
}

}  // namespace hvdrun
