#include "launcher/agent/probes.hpp"

#include <fmt/core.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <deque>

#include "common/text.hpp"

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
  State(EventLoop& loop, const std::string& secret, int own_host, std::function<void(wire::ProbeResult)> on_result)
      : loop_(loop),
        challenge_(secret.substr(0, secret.size() / 2)),
        proof_(secret.substr(secret.size() / 2)),
        own_host_(own_host),
        on_result_(std::move(on_result)),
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
    waiting_.insert(waiting_.end(), probe.targets.begin(), probe.targets.end());
    ask_next();
  }

  void close() {
    error_code ignored;
    acceptor_.close(ignored);
    pause_.cancel();
    waiting_.clear();
    on_result_ = {};
  }

 private:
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
                                         [exchange](error_code, std::size_t) {});
                     });
  }

  void ask_next() {
    for (; outgoing_ < kMaxOutgoing && !waiting_.empty(); waiting_.pop_front()) {
      ++outgoing_;
      ask(waiting_.front());
    }
  }

  void ask(const wire::ProbeTarget& target) {
    const auto exchange =
        std::make_shared<Exchange>(loop_, tcp::socket(loop_.context()), to_clock_duration(timeout_seconds_));
    exchange->sent = challenge_;
    exchange->received.resize(answer_of(target.host).size());
    const auto conclude = [self = shared_from_this(), exchange, target](error_code error, std::size_t = 0) {
      self->conclude(target, *exchange, error);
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

  void conclude(const wire::ProbeTarget& target, const Exchange& exchange, error_code error) {
    --outgoing_;
    if (!on_result_) return;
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
    on_result_(std::move(result));
    ask_next();
  }

  EventLoop& loop_;
  std::string challenge_;
  std::string proof_;
  int own_host_;
  std::function<void(wire::ProbeResult)> on_result_;
  tcp::acceptor acceptor_;
  Timer pause_;
  std::deque<wire::ProbeTarget> waiting_;
  double timeout_seconds_ = 0;
  int outgoing_ = 0;
  std::deque<std::weak_ptr<Exchange>> incoming_;
};

Probes::Probes(EventLoop& loop, const std::string& secret, int own_host,
               std::function<void(wire::ProbeResult)> on_result)
    : state_(std::make_shared<State>(loop, secret, own_host, std::move(on_result))) {
  state_->accept();
}

Probes::~Probes() { state_->close(); }

std::uint16_t Probes::port() const { return state_->port(); }

void Probes::run(const wire::Probe& probe) { state_->run(probe); }

}  // namespace hvdrun
