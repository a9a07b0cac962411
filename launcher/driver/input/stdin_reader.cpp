#include "launcher/driver/input/stdin_reader.hpp"

#include <algorithm>
#include <utility>

namespace hvdrun {
namespace {

constexpr std::size_t kInputWindowBytes = 4 * StdinSource::kBlockBytes;

}  // namespace

StdinReader::StdinReader(EventLoop& loop, bool may_replay, Listener listener)
    : listener_(std::move(listener)), mailbox_(loop), source_(std::make_shared<StdinSource>(may_replay)) {}

void StdinReader::start() {
  delivery_ = {.number = delivery_.number + 1};
  request_block();
}

void StdinReader::credit(std::size_t bytes) {
  delivery_.unconfirmed -= std::min(bytes, delivery_.unconfirmed);
  request_block();
}

void StdinReader::request_block() {
  if (delivery_.is_replaying || delivery_.has_sent_end || delivery_.unconfirmed >= kInputWindowBytes) return;
  if (delivery_.sent < bytes_read_) {
    delivery_.is_replaying = true;
    const auto read = [source = source_, offset = delivery_.sent, end = bytes_read_] {
      return source->read_again(offset, end);
    };
    read_on(replay_thread_, read, [this, number = delivery_.number](std::string block) {
      if (number != delivery_.number) return;
      delivery_.is_replaying = false;
      deliver(std::move(block));
    });
  } else if (has_ended_) {
    deliver("");
  } else if (!is_reading_) {
    is_reading_ = true;
    const auto read = [source = source_] { return source->read_next(); };
    read_on(reading_thread_, read, [this](std::string block) { on_new_block(std::move(block)); });
  }
}

void StdinReader::on_new_block(std::string block) {
  const bool is_due = delivery_.sent == bytes_read_;
  is_reading_ = false;
  has_ended_ = block.empty();
  bytes_read_ += block.size();
  if (is_due) deliver(std::move(block));
}

void StdinReader::deliver(std::string block) {
  delivery_.has_sent_end = block.empty();
  delivery_.sent += block.size();
  delivery_.unconfirmed += block.size();
  listener_.input(std::move(block));
  request_block();
}

void StdinReader::read_on(SerialThread& thread, std::function<std::string()> read,
                          std::function<void(std::string)> done) {
  thread.enqueue([this, to_loop = mailbox_.sender(), read = std::move(read), done = std::move(done)] {
    try {
      to_loop.post([done, block = read()]() mutable { done(std::move(block)); });
    } catch (const std::runtime_error& error) {
      to_loop.post([this, why = std::string(error.what())] { listener_.failed(why); });
    }
  });
}

}  // namespace hvdrun
