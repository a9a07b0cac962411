#include <algorithm>
#include <random>

#include "common/version.hpp"
#include "launcher/wire/greeting.hpp"
#include "launcher/wire/messages.hpp"
#include "tests/unit/catch.hpp"
#include "worker_runtime/protocol/framing.hpp"

namespace hvdrun {
namespace {

using protocol::ProtocolError;

wire::JobSetup sample_setup() {
  return {.command = {"a b", "", std::string("\0\xff", 2)},
          .forwarded = {{"A\n", "b"}},
          .binding = wire::Binding::numa,
          .grace_seconds = 0.5,
          .max_restarts = -1};
}

TEST_CASE("wire: messages survive any cutting of the stream") {
  const std::string stream =
      wire::frame_for_agent(sample_setup()) + wire::frame_for_agent(wire::End{wire::Ending::kill});
  for (const std::size_t piece : {1, 3, 1000}) {
    protocol::FrameReader reader;
    std::vector<wire::ToAgent> messages;
    for (std::size_t start = 0; start < stream.size(); start += piece) {
      reader.feed(stream.substr(start, piece));
      while (const auto payload = reader.next()) messages.push_back(wire::decode_for_agent(*payload));
    }
    REQUIRE(messages.size() == 2);
    const auto& setup = std::get<wire::JobSetup>(messages[0]);
    CHECK(setup.command == sample_setup().command);
    CHECK(setup.forwarded == sample_setup().forwarded);
    CHECK(wire::frame_for_agent(messages[0]) + wire::frame_for_agent(messages[1]) == stream);
  }
}

TEST_CASE("wire: the bytes of a frame") {
  CHECK(wire::frame_for_driver(wire::Output{258, wire::Stream::err, "hi"}) == std::string("\x0c\0\0\0"
                                                                                          "\x05"
                                                                                          "\x02\x01\0\0"
                                                                                          "\x01"
                                                                                          "\x02\0\0\0"
                                                                                          "hi",
                                                                                          16));
}

TEST_CASE("wire: the size limit holds both ways") {
  protocol::FrameReader reader;
  reader.feed("\x01\x01\x01\x04");
  CHECK_THROWS_AS(reader.next(), ProtocolError);
  CHECK_THROWS_AS(wire::frame_for_agent(wire::Input{std::string(protocol::kMaxFrameBytes, 'x')}), ProtocolError);
}

TEST_CASE("wire: damage gives a protocol error or another valid message") {
  const std::string payload = wire::frame_for_agent(sample_setup()).substr(protocol::kFrameHeaderBytes);
  for (std::size_t size = 0; size < payload.size(); ++size) {
    CHECK_THROWS_AS(wire::decode_for_agent(payload.substr(0, size)), ProtocolError);
  }
  CHECK_THROWS_AS(wire::decode_for_agent(payload + "x"), ProtocolError);
  std::mt19937 random(1);
  int refused = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    std::string damaged = payload;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    try {
      const wire::ToAgent message = wire::decode_for_agent(damaged);
      CHECK(wire::frame_for_agent(message).substr(protocol::kFrameHeaderBytes) == damaged);
    } catch (const ProtocolError&) {
      ++refused;
    }
  }
  CHECK(refused > 0);
}

TEST_CASE("wire: what shrinks is deflated, and the rest stays as it is") {
  std::mt19937 random(1);
  std::string noise(5000, '\0');
  std::ranges::generate(noise, [&] { return static_cast<char>(random()); });
  for (const std::string& text : {std::string(), std::string("short"), noise}) {
    CHECK((wire::deflated(text).bytes == text && wire::inflated(wire::deflated(text)) == text));
  }
  const std::string repeated = noise + noise + noise;
  const wire::Deflated value = wire::deflated(repeated);
  CHECK(value.bytes.size() < repeated.size() / 2);
  CHECK((wire::inflated(value) == repeated));
  for (const std::uint64_t size : {std::uint64_t{0}, value.whole_size - 1, value.whole_size + 1, UINT64_MAX}) {
    CHECK_THROWS_AS(wire::inflated({size, value.bytes}), ProtocolError);
  }
  CHECK_THROWS_AS(wire::inflated({value.whole_size, value.bytes.substr(1)}), ProtocolError);
}

TEST_CASE("wire: a long text is deflated in pieces") {
  wire::PieceDeflater deflater;
  std::string whole;
  for (int host = 0; host < 2000; ++host) {
    const std::string part = std::to_string(host) + std::string(4000, 'x');
    deflater.add(part);
    whole += part;
  }
  const std::vector<wire::Deflated> pieces = std::move(deflater).finish();
  for (const wire::Deflated& piece : pieces) CHECK((piece.whole_size < 300'000 && piece.bytes.size() < 10'000));
  CHECK((wire::joined(pieces) == whole));
  CHECK(wire::PieceDeflater().finish().empty());
}

TEST_CASE("wire: a part too long to deflate arrives whole, and those behind it are deflated") {
  const std::string part(wire::kMaxDeflatedBytes + 1, 'x');
  wire::PieceDeflater deflater;
  deflater.add(part);
  const std::string next(1000, 'y');
  deflater.add(next);
  const std::vector<wire::Deflated> pieces = std::move(deflater).finish();
  CHECK(pieces.at(0).bytes.size() == part.size());
  CHECK(pieces.at(1).bytes.size() < 100);
  CHECK((wire::joined(pieces) == part + next));
}

TEST_CASE("wire: the greeting is found behind noise") {
  const std::string stream = "Welcome\nHVD-AGENT-READY soon\nno newline" + wire::greeting_line() + "rest\n";
  for (std::size_t cut = 0; cut < stream.size() - 5; ++cut) {
    wire::GreetingScanner scanner;
    std::string_view first = std::string_view(stream).substr(0, cut);
    std::string_view second = std::string_view(stream).substr(cut);
    CHECK_FALSE(scanner.feed(first));
    const wire::Greeting greeting = scanner.feed(second).value();
    CHECK((greeting.protocol == wire::kProtocolVersion && greeting.version == version()));
    CHECK(second == "rest\n");
    CHECK(scanner.noise() == "Welcome\nHVD-AGENT-READY soon\nno newline");
  }
}

}  // namespace
}  // namespace hvdrun
