#include "launcher/agent/rendezvous/horovod_notices.hpp"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <boost/beast/core/detail/base64.hpp>
#include <deque>
#include <utility>
#include <vector>

namespace hvdrun {
namespace {

constexpr std::size_t kMaxRegistrationBytes = 64 << 10;
constexpr std::size_t kHorovodKeyBytes = 32;

struct BadPickle {};

struct Pickled {
  enum class Type : std::uint8_t { mark, text, bytes, number, pair, list, dict } type;
  std::string_view text;
  std::uint16_t number = 0;
  std::vector<const Pickled*> items;  ///< A dict's are its keys and values in turn.

  const Pickled& as(Type wanted) const { return type == wanted ? *this : throw BadPickle(); }
  const Pickled& item(std::size_t index) const { return index < items.size() ? *items[index] : throw BadPickle(); }
};

class Unpickler {
 public:
  using Type = Pickled::Type;

  explicit Unpickler(std::string_view bytes) : rest_(bytes) {}

  const Pickled& read() {
    if (take_byte() != 0x80 || take_byte() < 4) throw BadPickle();
    for (std::uint8_t opcode = take_byte(); opcode != '.'; opcode = take_byte()) execute(opcode);
    return stack_.size() == 1 && rest_.empty() ? *stack_.back() : throw BadPickle();
  }

 private:
  void execute(std::uint8_t opcode) {
    // clang-format off
    switch (opcode) {
      case 0x95: take(8); return;
      case '}': return push({Type::dict});
      case ']': return push({Type::list});
      case '(': return push({Type::mark});
      case 0x8c: return push({Type::text, take(take_byte())});
      case 'C': return push({Type::bytes, take(take_byte())});
      case 'M': return push({Type::number, "", take_uint16()});
      case 0x86: return push({Type::pair, "", 0, pop(2)});
      case 'a': return add_to(Type::list, pop(1));
      case 'e': return add_to(Type::list, pop_to_mark());
      case 's': return add_to(Type::dict, pop(2));
      case 'u': return add_to(Type::dict, pop_to_mark());
      case 0x94: return memo_.push_back(&top());
      case 'h': return recall(take_byte());
      default: throw BadPickle();
    }
    // clang-format on
  }

  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw BadPickle();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  std::uint8_t take_byte() { return take(1).front(); }
  std::uint16_t take_uint16() {
    const unsigned low = take_byte();
    return low | take_byte() << 8U;
  }

  Pickled& top() { return !stack_.empty() ? *stack_.back() : throw BadPickle(); }
  void push(Pickled value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void recall(std::size_t index) { stack_.push_back(index < memo_.size() ? memo_[index] : throw BadPickle()); }

  std::vector<const Pickled*> pop(std::size_t count) {
    if (count > stack_.size()) throw BadPickle();
    std::vector<const Pickled*> items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    std::size_t count = 0;
    while (count < stack_.size() && stack_[stack_.size() - count - 1]->type != Type::mark) ++count;
    std::vector<const Pickled*> items = pop(count);
    pop(1);
    return items;
  }

  void add_to(Type type, const std::vector<const Pickled*>& items) {
    top().as(type);
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  std::string_view rest_;
  std::deque<Pickled> values_;
  std::vector<Pickled*> stack_;
  std::vector<Pickled*> memo_;
};

std::string from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const auto [written, read] = boost::beast::detail::base64::decode(bytes.data(), text.data(), text.size());
  if (text.size() % 4 != 0 || text.find_first_not_of('=', read) != std::string_view::npos) throw BadPickle();
  bytes.resize(written);
  return bytes;
}

/// OpenSSL's newer interface, and its HMAC(), would link megabytes of providers into the agent.
std::string sha256(const std::string& text) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256_CTX context;
  ::SHA256_Init(&context);
  ::SHA256_Update(&context, text.data(), text.size());
  ::SHA256_Final(reinterpret_cast<unsigned char*>(digest.data()), &context);
  return digest;
}

/// RFC 2104, for a key of at most one block.
std::string hmac_sha256(const std::string& key, const std::string& text) {
  const auto padded_key = [&](char pad) {
    std::string block(SHA256_CBLOCK, pad);
    for (std::size_t i = 0; i < key.size(); ++i) block.at(i) = static_cast<char>(pad ^ key[i]);
    return block;
  };
  return sha256(padded_key(0x5c) + sha256(padded_key(0x36) + text));
}

}  // namespace

std::optional<HorovodRegistration> decode_horovod_registration(std::string_view body) try {
  using Type = Pickled::Type;
  if (body.size() > kMaxRegistrationBytes) return std::nullopt;
  const std::string pickle = from_base64(body);
  Unpickler unpickler(pickle);
  const Pickled& whole = unpickler.read().as(Type::pair);
  const Pickled& first_address = whole.item(0).as(Type::dict).item(1).as(Type::list).item(0).as(Type::pair);
  const std::string_view key = whole.item(1).as(Type::bytes).text;
  if (key.size() != kHorovodKeyBytes) return std::nullopt;
  return HorovodRegistration{first_address.item(1).as(Type::number).number, std::string(key)};
} catch (const BadPickle&) {
  return std::nullopt;
}

std::string horovod_notice(const std::string& key, int number) {
  // 3 says that hosts were both added and removed, after which the workers always sync their state.
  const std::string body = fmt::format("chorovod.runner.elastic.worker\nHostsUpdatedRequest\n(I{}\nI3\ntR.", number);
  const auto length = static_cast<std::int32_t>(body.size());
  return hmac_sha256(key, body) + std::string(reinterpret_cast<const char*>(&length), sizeof length) + body;
}

}  // namespace hvdrun
