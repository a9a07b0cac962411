#include "worker_runtime/protocol/trace_page.hpp"

#include <algorithm>
#include <span>

namespace hvd::protocol {

std::vector<Span> TraceReader::take_spans(std::size_t most) {
  const std::uint64_t unread = std::min<std::uint64_t>(page_.spans_written.get() - spans_read_, TracePage::kSpans);
  std::vector<Span> spans(std::min<std::uint64_t>(unread, most));
  for (Span& span : spans) span = page_.ring[spans_read_++ % TracePage::kSpans];
  page_.spans_read.set(spans_read_);
  return spans;
}

std::vector<SpanName> TraceReader::take_names() {
  std::vector<SpanName> names;
  for (; names_read_ < std::min<std::size_t>(page_.name_count.get(), TracePage::kNames); ++names_read_) {
    names.push_back(name_at(names_read_));
  }
  return names;
}

SpanName TraceReader::name_at(std::size_t index) const {
  const NameSlot slot = page_.names[index % TracePage::kNames];
  const std::string_view both(slot.kind_and_text.data(), slot.kind_and_text.size());
  const std::string_view kind = both.substr(0, slot.kind_bytes);
  return {std::min(static_cast<SpanRole>(slot.role), SpanRole::last), std::string(kind),
          std::string(both.substr(kind.size(), slot.text_bytes))};
}

std::vector<std::pair<std::string, Instant>> TraceReader::settle(Instant now, bool is_in_step) {
  const auto add_since = [&](Published<std::int64_t>& sum, Instant since) {
    if (since <= 0 || since > now) return false;
    sum.set(static_cast<std::int64_t>(static_cast<std::uint64_t>(sum.get()) + (now - since)));
    page_.last.set(now);
    return true;
  };
  add_since(page_.waiting, page_.waiting_since.get());
  add_since(page_.reading, page_.reading_since.get());
  if (is_in_step) page_.last.set(now);
  std::vector<std::pair<std::string, Instant>> sections;
  for (const OpenSlot& slot : page_.open) {
    TallySlot& tally = page_.tallies[slot.name.get() % TracePage::kNames];
    if (!add_since(tally.time, slot.began.get())) continue;
    tally.calls.set(tally.calls.get() + 1);
    SpanName name = name_at(slot.name.get());
    if (name.role != SpanRole::collective) sections.emplace_back(std::move(name.text), slot.began.get());
  }
  return sections;
}

std::vector<Tally> TraceReader::tallies() const {
  std::vector<Tally> all;
  for (const TallySlot& slot : std::span(page_.tallies).first(names_read_)) {
    all.push_back({slot.calls.get(), slot.time.get(), slot.transfer.get()});
  }
  return all;
}

Totals TraceReader::totals() const {
  return {page_.rank.get(),    page_.first.get(),    page_.last.get(),      page_.reading.get(),
          page_.waiting.get(), page_.steps.get(),    page_.samples.get(),   page_.dropped.get(),
          page_.forward.get(), page_.backward.get(), page_.optimizer.get(), page_.operator_steps.get()};
}

}  // namespace hvd::protocol
