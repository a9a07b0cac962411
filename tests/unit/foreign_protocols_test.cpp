// What the agent reads from MPICH, Horovod and PyTorch.
#include <random>

#include "launcher/agent/rendezvous/horovod_notices.hpp"
#include "launcher/agent/rendezvous/pmi_server.hpp"
#include "launcher/agent/workers/error_file.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

/// ({"lo": [("127.0.0.1", 4711)], "eth0": [("10.0.0.1", 4711), ("10.0.0.2", 4711)]}, b"k" * 32)
const std::string kRegistration =
    "gAWVbgAAAAAAAAB9lCiMAmxvlF2UjAkxMjcuMC4wLjGUTWcShpRhjARldGgwlF2UKIwIMTAuMC4wLjGUTWcShpSMCDEwLjAuMC4ylE1nEoaUZXVDIG"
    "tra2tra2tra2tra2tra2tra2tra2tra2tra2tra2trlIaULg==";

TEST_CASE("horovod: a registration is decoded, and no other pickle") {
  const HorovodRegistration found = decode_horovod_registration(kRegistration).value();
  CHECK((found.port == 4711 && found.key == std::string(32, 'k')));
  // The function print; a pair with nothing to pair; a memo that is not there.
  for (const char* other :
       {"gAWVFgAAAAAAAACMCGJ1aWx0aW5zlIwFcHJpbnSUk5Qu", "gAWGLg==", "gAVoAC4=", "", "=", "not base64"})
    CHECK_FALSE(decode_horovod_registration(other));
  for (std::size_t size = 0; size < kRegistration.size(); ++size)
    CHECK_FALSE(decode_horovod_registration(kRegistration.substr(0, size)));
}

TEST_CASE("horovod: a damaged registration gives a whole key or nothing") {
  std::mt19937 random(1);
  for (int turn = 0; turn < 20'000; ++turn) {
    std::string damaged = kRegistration;
    for (int change = 0; change < 3; ++change)
      damaged[random() % damaged.size()] = kRegistration[random() % damaged.size()];
    if (const auto found = decode_horovod_registration(damaged)) REQUIRE(found->key.size() == 32);
  }
}

TEST_CASE("pmi: lines and the process mapping") {
  CHECK(parse_pmi_line("cmd=put  key=a value=b=c ") == PmiLine{{"cmd", "put"}, {"key", "a"}, {"value", "b=c"}});
  CHECK(parse_pmi_line("cmd=abort exitcode=3 error_msg=two words").value().at("exitcode") == "3");
  for (const char* line : {"", "key=a", "cmd=put stray"}) CHECK_FALSE(parse_pmi_line(line));
  CHECK(pmi_process_mapping({2, 2, 1, 2}) == "(vector,(0,2,2),(2,1,1),(3,1,2))");
}

TEST_CASE("pytorch: the error file") {
  const wire::RecordedError error =
      parse_error_file(R"({"message": {"message": "E: a", "extraInfo": {"py_callstack": "b"}}})");
  CHECK((error.message == "E: a" && error.traceback == "b"));
  CHECK(parse_error_file(R"({"message": "plain"})").message == "plain");
  for (const char* other : {"", "[1]", R"({"message": [7]})", R"({"message": {"mess)"})
    CHECK(parse_error_file(other).message.empty());
}

TEST_CASE("loopback: only an open socket has an owner") {
  const char* table =
      "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n"
      "   0: 0100007F:0010 0100007F:0020 01 00000000:00000000 00:00000000 00000000  1000        0 77 1\n"
      "   1: 0100007F:0011 0100007F:0020 05 00000000:00000000 03:00000000 00000000     0        0 0 3\n";
  const SocketOwner owner = owner_in_tcp_table(table, 0x10, 0x20).value();
  CHECK((owner.user == 1000U && owner.inode == 77U));
  CHECK_FALSE(owner_in_tcp_table(table, 0x11, 0x20));
  CHECK_FALSE(owner_in_tcp_table(table, 0x20, 0x10));
}

}  // namespace
}  // namespace hvdrun
