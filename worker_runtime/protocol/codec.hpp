// Plain structs to bytes and back. Strings are byte-exact, and the reader trusts nothing.
//
//   integer, double     fixed width, little-endian
//   bool, enum          one byte
//   string, vector, map a 32-bit count, then the items
//   optional            a bool, then the value
//   variant             the alternative's index as one byte, then the value
//   struct              its members in order
#pragma once

#include <bit>
#include <boost/endian/conversion.hpp>
#include <boost/pfr/core.hpp>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "common/small_vector.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvd::protocol {

/// Specialise it for an enum that cannot have a value named `last`.
template <class Enum>
inline constexpr Enum kLastValue = Enum::last;

/// A struct that says so lies in memory as it is encoded, and any bytes are a value of it. Its vectors are copied
/// whole.
template <class T>
concept AllIntegers =
    T::kIsAllIntegers && std::has_unique_object_representations_v<T> && std::endian::native == std::endian::little;

template <class T>
concept Vector = std::same_as<T, std::vector<typename T::value_type>> ||
    std::same_as<T, common::SmallVector<typename T::value_type>>;

class Encoder {
 public:
  explicit Encoder(std::string& bytes) : bytes_(bytes) {}

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_same_v<T, bool> || std::is_enum_v<T>) {
      bytes_ += static_cast<char>(value);
    } else if constexpr (std::is_same_v<T, double>) {
      put(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (std::is_integral_v<T>) {
      const T little = boost::endian::native_to_little(value);
      bytes_.append(reinterpret_cast<const char*>(&little), sizeof little);
    } else {
      boost::pfr::for_each_field(value, [this](const auto& field) { this->put(field); });
    }
  }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    bytes_ += text;
  }
  template <Vector Items>
  void put(const Items& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const auto& item : items) put(item);
  }
  template <AllIntegers T>
  void put(const std::vector<T>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    bytes_.append(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T));
  }
  template <class Key, class Value, class Less>
  void put(const std::map<Key, Value, Less>& items) {
    put(static_cast<std::uint32_t>(items.size()));
    for (const auto& [key, value] : items) {
      put(key);
      put(value);
    }
  }
  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <class... Alternatives>
  void put(const std::variant<Alternatives...>& value) {
    put(static_cast<std::uint8_t>(value.index()));
    std::visit([this](const auto& alternative) { this->put(alternative); }, value);
  }

 private:
  std::string& bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  bool at_end() const { return rest_.empty(); }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = choice(1) == 1;
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(choice(static_cast<std::size_t>(kLastValue<T>)));
    } else if constexpr (std::is_same_v<T, double>) {
      value = std::bit_cast<double>(read<std::uint64_t>());
    } else if constexpr (std::is_integral_v<T>) {
      std::memcpy(&value, take(sizeof value).data(), sizeof value);
      value = boost::endian::little_to_native(value);
    } else {
      boost::pfr::for_each_field(value, [this](auto& field) { this->get(field); });
    }
  }
  void get(std::string& text) { text = take(read<std::uint32_t>()); }
  template <Vector Items>
  void get(Items& items) {
    // Grows item by item, so that a false count cannot claim memory that the input does not back.
    for (auto count = read<std::uint32_t>(); count > 0; --count) get(items.emplace_back());
  }
  template <AllIntegers T>
  void get(std::vector<T>& items) {
    const std::string_view bytes = take(read<std::uint32_t>() * sizeof(T));
    items.resize(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(items.data()), bytes.size());
  }
  template <class Key, class Value, class Less>
  void get(std::map<Key, Value, Less>& items) {
    for (auto count = read<std::uint32_t>(); count > 0; --count) get(items[read<Key>()]);
  }
  template <class T>
  void get(std::optional<T>& value) {
    if (read<bool>()) get(value.emplace());
  }
  template <class... Alternatives>
  void get(std::variant<Alternatives...>& value) {
    const std::size_t wanted = choice(sizeof...(Alternatives) - 1);
    std::size_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Alternatives>()) : void()), ...);
  }

 private:
  template <class T>
  T read() {
    T value{};
    get(value);
    return value;
  }
  std::size_t choice(std::size_t last) {
    const std::size_t value = read<std::uint8_t>();
    if (value > last) throw ProtocolError("a message holds an unknown kind or value");
    return value;
  }
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) throw ProtocolError("a message is cut short");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view rest_;
};

template <class Message>
std::string encode(const Message& message) {
  std::string payload;
  Encoder(payload).put(message);
  return payload;
}

template <class Message>
std::string encode_frame(const Message& message, std::size_t expected_bytes = 0) {
  std::string frame(kFrameHeaderBytes, '\0');
  frame.reserve(expected_bytes);
  Encoder(frame).put(message);
  seal_frame(frame);
  return frame;
}

template <class Message>
Message decode(std::string_view payload) {
  Message message{};
  Decoder decoder(payload);
  decoder.get(message);
  if (!decoder.at_end()) throw ProtocolError("a message has bytes left over");
  return message;
}

}  // namespace hvd::protocol
