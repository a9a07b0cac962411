#include "launcher/agent/probes.hpp"

#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <deque>

#include "common/text.hpp"
#include "launcher/agent/measuring/link_speed.hpp"

namespace hvdrun {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

/// One connection, in either direction, which is closed when its time is up.
struct Exchange {
  Exchange(EventLoop& loop, tcp::socket connection, Timer::Clock::duration limit)
      : socket(std::move(connection)), timer(loop) {
    timer.after(limit, [this] {
      timed_out = true;
      error_code ignored;
      socket.close(ignored);
    });
  }

  tcp::socket socket;
  Timer timer;
  bool timed_out = false;
  std::string sent;
  std::string received;
};

}  // namespace

class Probes::State : public std::enable_shared_from_this<State> {
 public:
  State(EventLoop& loop, const wire::JobSetup& job, int own_host, SendToDriver send)
      : loop_(loop),
        challenge_(job.probe_secret.substr(0, job.probe_secret.size() / 2)),
        proof_(job.probe_secret.substr(job.probe_secret.size() / 2)),
        own_host_(own_host),
        answers_tests_(job.measures),
        send_(std::move(send)),
        acceptor_(loop.context()),
        pause_(loop) {
    error_code no_ipv6;
    acceptor_.open(tcp::v6(), no_ipv6);
    if (!no_ipv6) acceptor_.set_option(asio::ip::v6_only(false));
    if (no_ipv6) acceptor_.open(tcp::v4());
    acceptor_.bind({no_ipv6 ? tcp::v4() : tcp::v6(), 0});
    acceptor_.listen();
  }

  std::uint16_t port() const { return acceptor_.local_endpoint().port(); }

  void accept() {
    acceptor_.async_accept([self = shared_from_this()](error_code error, tcp::socket socket) {
      if (!self->acceptor_.is_open()) return;
      // Out of descriptors, the listener would stay readable.
      if (error) return self->pause_.after(std::chrono::milliseconds(100), [state = self.get()] { state->accept(); });
      self->answer(std::move(socket));
      self->accept();
    });
  }

  void run(const wire::Probe& probe) {
    timeout_seconds_ = probe.timeout_seconds;
    for (const wire::ProbeTarget& target : probe.targets) waiting_.push_back({target, probe.measures});
    ask_next();
  }

  void close() {
    error_code ignored;
    acceptor_.close(ignored);
    pause_.cancel();
    waiting_.clear();
    send_ = {};
  }

 private:
  struct Question {
    wire::ProbeTarget target;
    bool measures;
  };

  static constexpr std::size_t kMaxAtOnce = 512;
  static constexpr int kMaxOutgoing = 64;
  static constexpr std::chrono::seconds kIncomingTimeout{5};

  std::string answer_of(int host) const { return fmt::format("{}{:010}", proof_, host); }

  void answer(tcp::socket socket) {
    const auto exchange = std::make_shared<Exchange>(loop_, std::move(socket), kIncomingTimeout);
    // The oldest connection makes room. A real probe sends at once, so idle connections cannot crowd it out.
    std::erase_if(incoming_, [](const auto& caller) { return caller.expired(); });
    if (incoming_.size() >= kMaxAtOnce) {
      error_code ignored;
      incoming_.front().lock()->socket.close(ignored);
      incoming_.pop_front();
    }
    incoming_.push_back(exchange);
    exchange->received.resize(challenge_.size());
    asio::async_read(exchange->socket, asio::buffer(exchange->received),
                     [self = shared_from_this(), exchange](error_code error, std::size_t) {
                       if (error || exchange->received != self->challenge_) return;
                       exchange->sent = self->answer_of(self->own_host_);
                       asio::async_write(exchange->socket, asio::buffer(exchange->sent),
                                         [self, exchange](error_code failure, std::size_t) {
                                           if (!failure && self->answers_tests_) self->await_test(exchange);
                                         });
                     });
  }

  /// A plain probe closes the connection instead.
  void await_test(const std::shared_ptr<Exchange>& exchange) {
    exchange->socket.async_wait(tcp::socket::wait_read, [self = shared_from_this(), exchange](error_code error) {
      if (error || exchange->socket.available(error) == 0) return;
      self->mailbox_.offload([socket = std::make_shared<UniqueFd>(exchange->socket.release())]() -> Callback {
        answer_link_test(socket->get());
        return [] {};
      });
    });
  }

  void measure(tcp::socket& connection, int host) {
    mailbox_.offload([this, host, socket = std::make_shared<UniqueFd>(connection.release())]() -> Callback {
      return [this, result = measure_link(socket->get(), host)] {
        if (send_) send_(result);
      };
    });
  }

  void ask_next() {
    for (; outgoing_ < kMaxOutgoing && !waiting_.empty(); waiting_.pop_front()) {
      ++outgoing_;
      ask(waiting_.front());
    }
  }

  void ask(const Question& question) {
    const wire::ProbeTarget& target = question.target;
    const auto exchange =
        std::make_shared<Exchange>(loop_, tcp::socket(loop_.context()), to_clock_duration(timeout_seconds_));
    exchange->sent = challenge_;
    exchange->received.resize(answer_of(target.host).size());
    const auto conclude = [self = shared_from_this(), exchange, question](error_code error, std::size_t = 0) {
      self->conclude(question, *exchange, error);
    };
    const auto on_sent = [exchange, conclude](error_code error, std::size_t) {
      if (error) return conclude(error);
      asio::async_read(exchange->socket, asio::buffer(exchange->received), conclude);
    };
    exchange->socket.async_connect({asio::ip::make_address(target.address), target.port},
                                   [exchange, conclude, on_sent](error_code error) {
                                     if (error) return conclude(error);
                                     asio::async_write(exchange->socket, asio::buffer(exchange->sent), on_sent);
                                   });
  }

  void conclude(const Question& question, Exchange& exchange, error_code error) {
    const wire::ProbeTarget& target = question.target;
    --outgoing_;
    if (!send_) return;
    wire::ProbeResult result{target.host, target.address, ""};
    if (exchange.timed_out) {
      result.error = fmt::format("no answer within {} s", timeout_seconds_);
    } else if (error == asio::error::invalid_argument) {
      result.error = "its route is a blackhole";
    } else if (error && error != asio::error::eof) {
      result.error = lower_case(error.message());
    } else if (exchange.received != answer_of(target.host)) {
      result.error = "something else answered there";
    }
    if (!question.measures) {
      send_(result);
    } else if (result.error.empty()) {
      measure(exchange.socket, target.host);
    } else {
      send_(wire::LinkMeasured{.host = target.host, .error = result.error});
    }
    ask_next();
  }

  EventLoop& loop_;
  std::string challenge_;
  std::string proof_;
  int own_host_;
  bool answers_tests_;
  SendToDriver send_;
  tcp::acceptor acceptor_;
  Timer pause_;
  std::deque<Question> waiting_;
  Mailbox mailbox_{loop_};
  double timeout_seconds_ = 0;
  int outgoing_ = 0;
  std::deque<std::weak_ptr<Exchange>> incoming_;
};

Probes::Probes(EventLoop& loop, const wire::JobSetup& job, int own_host, SendToDriver send)
    : state_(std::make_shared<State>(loop, job, own_host, std::move(send))) {
  state_->accept();
}

Probes::~Probes() { state_->close(); }

std::uint16_t Probes::port() const { return state_->port(); }

void Probes::run(const wire::Probe& probe) { state_->run(probe); }

}  // namespace hvdrun
