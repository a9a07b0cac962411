#include "launcher/os/fd_streams.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "common/files.hpp"
#include "launcher/os/resource_limits.hpp"
#include "tests/unit/catch.hpp"

namespace hvdrun {
namespace {

TEST_CASE("a pipe is large only for a long block that many get, and with no allowance to use up") {
  EventLoop loop;
  Pipe pipe;
  const auto pipe_size = [fd = pipe.write.get()] { return ::fcntl(fd, F_GETPIPE_SZ); };
  const int usual = pipe_size();
  const int large = are_pipe_pages_unlimited() ? 1 << 20 : usual;
  std::string sent;
  std::string received;
  FdWriter writer(
      loop, std::move(pipe.write), [](std::size_t) {}, [] { FAIL("the pipe is broken"); });
  const auto on_data = [&](std::string_view bytes) {
    received += bytes;
    if (received.size() == sent.size()) loop.stop();
  };
  FdReader reader(loop, std::move(pipe.read), on_data, [] {});
  const auto size_after_writing = [&](const SharedBytes& block) {
    sent += block->bytes;
    writer.write(block);
    return pipe_size();
  };
  std::string text(3 << 20, '\0');
  std::iota(text.begin(), text.end(), 0);

  CHECK(size_after_writing(share(text)) == usual);
  CHECK(size_after_writing(share_widely(text.substr(0, 100'000))) == usual);
  CHECK(size_after_writing(share_widely(text)) == large);
  CHECK(size_after_writing(share_widely(text)) == large);
  CHECK(size_after_writing(share("behind those")) == large);
  loop.run();
  CHECK(size_after_writing(share("later")) == usual);
  reader.drain();
  CHECK((received == sent));
}

TEST_CASE("the capabilities of a user namespace do not lift the limit on pipes") {
  const pid_t child = ::fork();
  constexpr int kNoNamespace = 2;
  if (child == 0) ::_exit(::unshare(CLONE_NEWUSER) != 0 ? kNoNamespace : static_cast<int>(are_pipe_pages_unlimited()));
  int status = 0;
  REQUIRE((::waitpid(child, &status, 0) == child && WIFEXITED(status)));
  if (WEXITSTATUS(status) == kNoNamespace) {
    WARN("this system allows no user namespace");
    return;
  }
  CHECK((WEXITSTATUS(status) == 1) == (read_file("/proc/sys/fs/pipe-user-pages-soft", 100) == "0\n"));
}

}  // namespace
}  // namespace hvdrun
