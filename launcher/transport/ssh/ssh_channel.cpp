#include "launcher/transport/ssh/ssh_channel.hpp"

#include <fmt/core.h>
#include <libssh/callbacks.h>

#include <algorithm>
#include <csignal>

#include "common/files.hpp"
#include "common/text.hpp"
#include "launcher/transport/ssh/ssh_failure.hpp"
#include "launcher/transport/ssh/ssh_login.hpp"
#include "launcher/transport/ssh/tcp_connect.hpp"

namespace hvdrun {
namespace {

int signal_number(std::string_view name) {
  for (int number = 1; number < NSIG; ++number) {
    if (signal_name(number).substr(3) == name) return number;
  }
  return SIGKILL;
}

class SshChannel : public Channel {
 public:
  SshChannel(EventLoop& loop, Route route, std::string command, Listener listener,
             std::function<void(LinkFailure)> login_failed)
      : loop_(loop),
        command_(std::move(command)),
        listener_(std::move(listener)),
        login_failed_(std::move(login_failed)),
        mailbox_(loop),
        close_timer_(loop) {
    Pipe cancel;
    cancel_login_ = std::move(cancel.write);
    // The descriptor is shared only because std::function must be copyable.
    mailbox_.offload([this, route = std::move(route), to_loop = mailbox_.sender(),
                      cancelled = std::make_shared<UniqueFd>(std::move(cancel.read))]() -> Callback {
      const auto awaiting = [&](const std::string& cause) {
        to_loop.post([this, cause] { listener_.awaiting(cause); });
      };
      bool connected = false;
      try {
        awaiting(no_answer_cause(route.addresses.front(), route.ssh.port()));
        UniqueFd socket = tcp_connect(route.addresses, route.ssh.port(), cancelled->get());
        connected = true;
        auto connection = ssh_login(route, std::move(socket), cancelled->get(), awaiting);
        return [this, connection] { adopt(connection); };
      } catch (const LoginError& error) {
        return [this, connected, failure = error.failure()] { (connected ? login_failed_ : listener_.broke)(failure); };
      } catch (const std::system_error& error) {
        return [this, failure = LinkFailure{error.what(), true}] { listener_.broke(failure); };
      }
    });
  }

  ~SshChannel() override {
    if (!connection_) return;
    ::ssh_remove_channel_callbacks(connection_->channel, &callbacks_);
    ::ssh_event_remove_session(poller_.get(), connection_->session());
  }

  void write(SharedBytes bytes) override {
    outbox_.push(std::move(bytes));
    schedule_pump();
  }

 private:
  /// libssh reads a few KiB at a time. The bounds give other hosts their turn.
  static constexpr int kPollsPerTurn = 64;
  static constexpr int kPacketsPerTurn = 16;
  /// With its header and tag just under a power of two, to which libssh rounds the two buffers that it keeps.
  static constexpr std::uint32_t kPacketBytes = 16'000;

  void adopt(std::shared_ptr<SshConnection> connection) {
    connection_ = std::move(connection);
    cancel_login_.reset();
    watch_.emplace(loop_, connection_->socket());
    poller_.reset(::ssh_event_new());
    ::ssh_event_add_session(poller_.get(), connection_->session());

    // These only record what happened: libssh must not be entered again from inside its callbacks.
    callbacks_.size = sizeof callbacks_;
    callbacks_.userdata = this;
    callbacks_.channel_data_function = [](ssh_session, ssh_channel, void* data, std::uint32_t size, int is_stderr,
                                          void* self) {
      auto& channel = *static_cast<SshChannel*>(self);
      (is_stderr != 0 ? channel.errors_ : channel.output_).append(static_cast<const char*>(data), size);
      return static_cast<int>(size);
    };
    callbacks_.channel_exit_status_function = [](ssh_session, ssh_channel, int code, void* self) {
      static_cast<SshChannel*>(self)->status_ = ExitStatus{.code = code};
    };
    callbacks_.channel_exit_signal_function = [](ssh_session, ssh_channel, const char* name, int, const char*,
                                                 const char*, void* self) {
      static_cast<SshChannel*>(self)->status_ = ExitStatus{.signal = signal_number(name)};
    };
    callbacks_.channel_close_function = [](ssh_session, ssh_channel, void* self) {
      static_cast<SshChannel*>(self)->closed_ = true;
    };
    ::ssh_set_channel_callbacks(connection_->channel, &callbacks_);
    listener_.awaiting("logged in, but the agent has not started; does a start-up file of the login shell hang?");
    pump();
  }

  void schedule_pump() {
    if (!connection_ || pump_scheduled_) return;
    pump_scheduled_ = true;
    mailbox_.post([this] {
      pump_scheduled_ = false;
      pump();
    });
  }

  void pump() {
    if (ended_) return;
    ssh_session session = connection_->session();
    for (int turn = 0; turn < kPollsPerTurn && ::ssh_event_dopoll(poller_.get(), 0) == SSH_OK; ++turn) {
      // Packet by packet, so that no buffer on the way has to grow.
      deliver();
    }
    const bool usable = start_command();
    send_queued();
    deliver();

    const bool connected = ::ssh_is_connected(session) != 0 && (::ssh_get_status(session) & SSH_CLOSED_ERROR) == 0;
    if (status_ && (closed_ || !connected)) return end([this] { listener_.exited(status_.value()); });
    if (closed_ || !connected) return end([this] { listener_.broke({"the SSH connection was dropped", true}); });
    if (!usable) {
      return end(
          [&] { listener_.broke({fmt::format("sshd refused to run the agent: {}", ::ssh_get_error(session))}); });
    }
    // A background process of the login shell's can hold the channel open after the command has ended.
    if (status_)
      close_timer_.after(std::chrono::seconds(1), [this] { end([this] { listener_.exited(status_.value()); }); });
    connection_->quick_ack();
    watch_.value().when_readable([this] { pump(); });
    if ((::ssh_get_poll_flags(session) & SSH_WRITE_PENDING) != 0) watch_.value().when_writable([this] { pump(); });
  }

  void deliver() {
    const std::string errors = std::exchange(errors_, {});
    const std::string output = std::exchange(output_, {});
    if (!errors.empty()) listener_.errors(errors);
    if (!output.empty()) listener_.output(output);
  }

  bool start_command() {
    if (started_) return true;
    const int result = ::ssh_channel_request_exec(connection_->channel, command_.c_str());
    started_ = result == SSH_OK;
    return result != SSH_ERROR;
  }

  /// libssh would copy all that fits the peer's window, 2 MiB for each host, so it gets a packet only when the socket
  /// has taken the last. A failed write means that the channel is closing, which shows soon.
  void send_queued() {
    for (int packets = 0; started_ && (::ssh_get_status(connection_->session()) & SSH_WRITE_PENDING) == 0; ++packets) {
      if (bytes_in_libssh_ > 0) outbox_.consume(bytes_in_libssh_);
      bytes_in_libssh_ = 0;
      const std::uint32_t room = std::min(::ssh_channel_window_size(connection_->channel), kPacketBytes);
      if (outbox_.empty() || room == 0) break;
      if (packets == kPacketsPerTurn) return schedule_pump();
      const std::string_view bytes = outbox_.front().substr(0, room);
      const int written =
          ::ssh_channel_write(connection_->channel, bytes.data(), static_cast<std::uint32_t>(bytes.size()));
      if (written <= 0) break;
      bytes_in_libssh_ = written;
    }
  }

  void end(const Callback& notify) {
    if (ended_) return;
    ended_ = true;
    notify();
  }

  EventLoop& loop_;
  std::string command_;
  Listener listener_;
  std::function<void(LinkFailure)> login_failed_;
  Mailbox mailbox_;
  UniqueFd cancel_login_;
  Timer close_timer_;

  ssh_channel_callbacks_struct callbacks_{};
  std::shared_ptr<SshConnection> connection_;
  CHandle<ssh_event_struct, ::ssh_event_free> poller_;
  std::optional<FdWatch> watch_;
  ByteQueue outbox_;
  std::size_t bytes_in_libssh_ = 0;  ///< From the front of `outbox_`.
  std::string output_;
  std::string errors_;
  std::optional<ExitStatus> status_;
  bool started_ = false;
  bool closed_ = false;
  bool ended_ = false;
  bool pump_scheduled_ = false;
};

}  // namespace

std::unique_ptr<Channel> open_ssh_channel(EventLoop& loop, Route route, std::string command, Channel::Listener listener,
                                          std::function<void(LinkFailure)> login_failed) {
  return std::make_unique<SshChannel>(loop, std::move(route), std::move(command), std::move(listener),
                                      std::move(login_failed));
}

}  // namespace hvdrun
